// Package registry reads from and writes to OCI registries and reads HTTP Helm
// repositories: tags, manifests, blobs, referrers, indexes and charts.
//
// Errors say what to do about them: [reason.Of] gives the cause and the way out.
package registry
