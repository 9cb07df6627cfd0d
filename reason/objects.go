package reason

// Why an object, or a file of objects, cannot be used as it is.
const (
	UnknownField       Code = "UnknownField"       // a field that the kind does not have
	InvalidObject      Code = "InvalidObject"      // a value that an API server would refuse
	UnknownKind        Code = "UnknownKind"        // a kind or version that its API group does not have
	ObjectEncrypted    Code = "ObjectEncrypted"    // a field that is read is encrypted with SOPS
	UnresolvedVariable Code = "UnresolvedVariable" // a field that is read names a variable without a value
	DuplicateObject    Code = "DuplicateObject"    // two different objects have one identity
	ObjectsUnreadable  Code = "ObjectsUnreadable"  // a file of objects cannot be read or does not parse
	BuildFailed        Code = "BuildFailed"        // a kustomization cannot be built
	NotFollowed        Code = "NotFollowed"        // a remote resource, plugin or other source was skipped
	NoObjects          Code = "NoObjects"          // the files hold no object of a kind that is read
	NotReached         Code = "NotReached"         // no cluster applies these objects
	SourceAssumed      Code = "SourceAssumed"      // a source that is not in Git is taken to be this checkout
	GateMayBeLost      Code = "GateMayBeLost"      // a gate may be hidden by a fault, so nothing is committed
	ObjectsUnknown     Code = "ObjectsUnknown"     // the cluster may hold a gate, or another object that bears on commits, that has not been read
	BrokenReference    Code = "BrokenReference"    // an object names one that is absent or out of its reach
	UnusedPolicy       Code = "UnusedPolicy"       // no marker names the policy
)
