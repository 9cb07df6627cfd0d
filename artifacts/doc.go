// Package artifacts fetches an OCI artifact, a Helm chart, a Git commit or a
// bucket, and packs it as Flux's consumers expect. It also pushes a directory to
// a registry in the layout of "flux push artifact", and pulls one back.
//
// A fetch gives a [Tree] or a [Chart]. Equal content packs to equal bytes.
// Everything read from outside is held to [Limits] and checked against the digests
// that name it. No path in it is ever used on disk, except by [Pull], which lets
// none leave its directory. Refusals carry a [reason.Reason].
package artifacts
