package reason

// Why a marker is dead.
const (
	MarkerMalformed     Code = "MarkerMalformed"     // the comment is not a JSON object that names namespace:policy
	MarkerUnknownPart   Code = "MarkerUnknownPart"   // the text after the policy's name is no part of a reference
	MarkerInBlockScalar Code = "MarkerInBlockScalar" // the marker is text inside a string, not a comment
	MarkerOnCollection  Code = "MarkerOnCollection"  // the marker is on a mapping or a list
	MarkerOnAlias       Code = "MarkerOnAlias"       // the marker is on a YAML alias
	MarkerMisplaced     Code = "MarkerMisplaced"     // no value stands where the marker points
	FileUnparsable      Code = "FileUnparsable"      // the marker's file has a syntax error
	FileTooLarge        Code = "FileTooLarge"        // the file, of markers or of objects, is past the limit on size
	FileNotUTF8         Code = "FileNotUTF8"         // the marker's file is in another encoding
	FileTypeUnknown     Code = "FileTypeUnknown"     // the marker is in a type of file that is not edited
)

// Why a marked value is held.
const (
	MarkerHold     Code = "MarkerHold"     // a marker says "hold": "true"
	TagMarkerDead  Code = "TagMarkerDead"  // the marker of a digest's tag is dead
	NoDigest       Code = "NoDigest"       // the value needs a digest and the choice has none
	SOPSChecksum   Code = "SOPSChecksum"   // an edit would break the file's SOPS checksum
	ValueMismatch  Code = "ValueMismatch"  // the value is not what its marker says it is
	ValueIsRange   Code = "ValueIsRange"   // the chart version is a range
	UnsafeText     Code = "UnsafeText"     // the chosen name, tag or digest is not well formed
	EditUnproven   Code = "EditUnproven"   // after the edit, more than the marked values differed
	ChartLockStale Code = "ChartLockStale" // Chart.lock cannot follow its Chart.yaml
	ChartVendored  Code = "ChartVendored"  // the repository holds a copy of the dependency at another version
)
