package reason

// Why an exchange with a registry, a Helm repository or a forge failed.
const (
	// HostUnreachable: the host refused the connection, broke it or did not answer.
	HostUnreachable Code = "HostUnreachable"
	// HostFailing: the host kept answering with a server error.
	HostFailing Code = "HostFailing"
	// RateLimited: the host asked for a longer pause than a request may wait.
	RateLimited Code = "RateLimited"
	// TLSFailed: one side did not accept the other's certificate, or the host does not speak TLS.
	TLSFailed Code = "TLSFailed"
	// LoginRefused: the host wants a login, or does not accept the one it got.
	LoginRefused Code = "LoginRefused"
	// NoSuchRepository: the host has no repository of that name.
	NoSuchRepository Code = "NoSuchRepository"
	// NoSuchContent: the repository has no such tag, manifest, blob or file.
	NoSuchContent Code = "NoSuchContent"
	// InvalidAnswer: the answer was cut short, or is not what the protocol asks for.
	InvalidAnswer Code = "InvalidAnswer"
	// ForgeRefused: a forge would not open, change or close a pull request.
	ForgeRefused Code = "ForgeRefused"
	// DownloadTooLarge: a download is past its size limit.
	DownloadTooLarge Code = "DownloadTooLarge"
	// DownloadCorrupt: downloaded bytes do not have the digest that names them.
	DownloadCorrupt Code = "DownloadCorrupt"
)
