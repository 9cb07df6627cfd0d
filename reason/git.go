package reason

// Why an exchange with a Git server failed.
const (
	GitInvalidURL       Code = "GitInvalidURL"       // the URL is not http://, https:// or ssh://
	GitInvalidKey       Code = "GitInvalidKey"       // an SSH key or known_hosts file is missing or unreadable
	GitLoginRefused     Code = "GitLoginRefused"     // the server refused the login, or wants one
	GitHostKeyUntrusted Code = "GitHostKeyUntrusted" // the server's SSH key is unknown or has changed
	GitNoSuchRepository Code = "GitNoSuchRepository" // the URL leads to no repository
	GitEmpty            Code = "GitEmpty"            // the repository has no commits
	GitNoSuchRef        Code = "GitNoSuchRef"        // the branch, tag or commit does not exist
	GitTooLarge         Code = "GitTooLarge"         // a fetch passed a size limit
	GitTimeout          Code = "GitTimeout"          // the server did not answer in time
	GitPushRefused      Code = "GitPushRefused"      // the server refused a push, as for a protected branch
	GitBranchMoved      Code = "GitBranchMoved"      // another writer moved the branch first
	GitForeignCommit    Code = "GitForeignCommit"    // a push would overwrite someone else's commit
	GitFailed           Code = "GitFailed"           // any other failure
)

// Why an automation left markers alone, or could not run.
const (
	NoSuchUpdatePath      Code = "NoSuchUpdatePath"      // update.path is not in the repository
	FileNotUpdated        Code = "FileNotUpdated"        // a file could not be read or replaced
	InvalidAutomation     Code = "InvalidAutomation"     // the branch, refspec, path or author cannot be used
	InvalidCommitTemplate Code = "InvalidCommitTemplate" // the message template does not parse or run
	MarkedValueRaced      Code = "MarkedValueRaced"      // someone changed a marked value during the run
)
