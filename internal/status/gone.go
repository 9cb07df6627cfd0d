package status

// GoneUpstreamCondition is present, and true, while upstream lacks a version that an
// object keeps in Git or serves. It is also the reason of the event that says so.
const GoneUpstreamCondition = "GoneUpstream"
