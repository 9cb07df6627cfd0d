package reason

// Why an artifact could not be fetched or built.
const (
	ArtifactTooLarge  Code = "ArtifactTooLarge"  // it is past a limit on bytes or files
	UnsafePath        Code = "UnsafePath"        // a path leaves the archive
	InvalidArchive    Code = "InvalidArchive"    // the bytes cannot be unpacked into one tree
	NoSuchLayer       Code = "NoSuchLayer"       // the manifest lacks the layer that was asked for
	NoSuchPath        Code = "NoSuchPath"        // the source lacks a path that was asked for
	InvalidSubmodule  Code = "InvalidSubmodule"  // a submodule cannot be followed
	BucketUnreadable  Code = "BucketUnreadable"  // a bucket cannot be listed or read
	NoSuchChart       Code = "NoSuchChart"       // no chart has that name and version, or lies at that path
	InvalidChart      Code = "InvalidChart"      // Helm cannot load the chart
	InvalidChartBuild Code = "InvalidChartBuild" // the chart's version cannot take the build metadata
	InvalidValuesFile Code = "InvalidValuesFile" // a values file is missing or is not a YAML map
	MissingDependency Code = "MissingDependency" // a chart's dependency cannot be added
)
