// Package fetch gets an OCI artifact, a Helm chart, a Git commit or a bucket,
// and packs it as Flux's consumers expect.
//
// A fetch gives a [Tree] or a [Chart]. Equal content packs to equal bytes.
// Everything read from outside is held to [Limits], and no path in it is ever
// used on disk, except by [Tree.WriteDisk]. Refusals carry a [reason.Reason].
package fetch
