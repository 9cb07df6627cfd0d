package engine

// Cause is the set of things that happened since an object's last run began.
// Those who wake an object name a cause; handlers ask the methods.
type Cause uint8

// The causes of a run.
const (
	// Start is the first run since this process took over the kind.
	Start Cause = 1 << iota
	// Spec is a new object, or a changed spec, label or annotation.
	Spec
	// Requested is a person's or a Receiver's request to run now.
	Requested
	// Timer is the last result's Next.
	Timer
	// Retry follows a failure.
	Retry
	// Dependency is a change to an object that the last run read.
	Dependency
	// Secret is a change to a Secret, ServiceAccount or Namespace that it read.
	Secret
	// Urgent jumps the queue, and is passed on to dependents and retries.
	Urgent
)

func (c Cause) has(oneOf Cause) bool { return c&oneOf != 0 }

// IsFirst reports whether this is the object's first run since the process took over its kind.
func (c Cause) IsFirst() bool { return c.has(Start) }

// IsNewSpec reports whether the process has yet to run the object as it is written now.
func (c Cause) IsNewSpec() bool { return c.has(Start | Spec) }

// IsRequested reports whether someone has asked for the run.
func (c Cause) IsRequested() bool { return c.has(Requested) }

// IsUrgent reports whether a webhook or a request is waiting for the run.
func (c Cause) IsUrgent() bool { return c.has(Urgent) }

// IsRetry reports whether the run follows a failure.
func (c Cause) IsRetry() bool { return c.has(Retry) }

// IsScheduled reports whether the time that the last run named has come, or its retry.
func (c Cause) IsScheduled() bool { return c.has(Timer | Retry) }

// IsAfterDependency reports whether an object that the last run read has changed.
func (c Cause) IsAfterDependency() bool { return c.has(Dependency) }

// IsOnlyAfterDependency reports whether that is all that has happened.
func (c Cause) IsOnlyAfterDependency() bool { return c&^Urgent == Dependency }
