// Package registry reads from and writes to OCI registries and reads HTTP Helm
// repositories: tags, manifests, blobs, referrers, indexes and charts.
//
// Errors say what to do about them: [reason.Of] gives the cause and the way out.
//
// Manifests, blobs and referrers go through oras-go. go-containerregistry parses
// names and exchanges logins for tokens. Three things are our own, and
// libraries_test.go measures the first two beside both libraries:
//
//   - Keeping tokens. A first scan of 100 repositories takes 201 requests. It takes
//     300 with either library, which pings or meets a 401 for each repository.
//   - Tag lists. One of 100,000 tags allocates 5.9 MB, and 15.5 MB in either library.
//     Both also return part of a list as the whole, which reads as deleted tags:
//     after a full page with no Link, a proxy's JSON, or Artifactory's Link.
//   - Helm indexes, which are read a piece at a time. Helm parses the whole file
//     at once, and its loader links in a Kubernetes client.
package registry
