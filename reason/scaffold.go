package reason

// Why init leaves a value unmarked, and what it warns of.
const (
	NoCautiousRule      Code = "NoCautiousRule"      // no cautious policy follows from the current tag
	SourceUnknown       Code = "SourceUnknown"       // the files do not say which image or chart a version belongs to
	NoRoomForMarker     Code = "NoRoomForMarker"     // a comment there would not work, or would change what is deployed
	BeyondAutomation    Code = "BeyondAutomation"    // no existing automation would serve a marker there
	UpdaterNotConverted Code = "UpdaterNotConverted" // no policy can say what an Argo CD Image Updater setting says
	OtherUpdater        Code = "OtherUpdater"        // another tool updates the same values
	NoAutomationWritten Code = "NoAutomationWritten" // the checkout's origin or branch cannot be read
	NotDefaultBranch    Code = "NotDefaultBranch"    // the new automation commits to a branch that may be short-lived
	RootIsDeployed      Code = "RootIsDeployed"      // a cluster would apply the objects that init writes
)
