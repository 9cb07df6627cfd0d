package testpeer

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The login of every [MinIO].
const (
	MinIOUser     = "tagtide"
	MinIOPassword = "tagtide-test-password"
)

// MinIO is a real S3 server with one bucket.
type MinIO struct {
	// Endpoint is "http://127.0.0.1:port".
	Endpoint string
	Bucket   string
	Client   *minio.Client

	addr, dir string
	settings  []string
	process   *Process
}

// StartMinIO starts the server, with any variables given as NAME=VALUE, and creates its bucket.
func StartMinIO(t testing.TB, settings ...string) *MinIO {
	t.Helper()
	addr := FreeAddr(t)
	client, err := minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(MinIOUser, MinIOPassword, ""), Region: "us-east-1"})
	if err != nil {
		t.Fatal(err)
	}
	m := &MinIO{Endpoint: "http://" + addr, Bucket: "tagtide", Client: client, addr: addr, dir: t.TempDir()}
	m.settings = settings
	m.Restart(t)
	if err := client.MakeBucket(t.Context(), m.Bucket, minio.MakeBucketOptions{}); err != nil {
		t.Fatal(err)
	}
	return m
}

// Stop kills the server. Its data stays.
func (m *MinIO) Stop() { m.process.Kill() }

// Restart starts a stopped server on the same address and data, until t ends.
func (m *MinIO) Restart(t testing.TB) {
	t.Helper()
	cmd := exec.Command(Need(t, "minio"), "server", "--quiet", "--address", m.addr, "--certs-dir", m.dir+"/certs", m.dir+"/data")
	cmd.Env = []string{
		"HOME=" + m.dir, "MINIO_ROOT_USER=" + MinIOUser, "MINIO_ROOT_PASSWORD=" + MinIOPassword,
		"MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off",
		"MINIO_CI_CD=on", // accept the root disk, and reserve little memory
	}
	cmd.Env = append(cmd.Env, m.settings...)
	m.process = Start(t, cmd)
	m.process.WaitReady(t, func() bool {
		if !Listening(m.addr)() {
			return false
		}
		_, err := m.Client.ListBuckets(t.Context())
		return err == nil
	})
}

// Location returns the store location of a prefix in the bucket.
func (m *MinIO) Location(prefix string) string { return "s3://" + m.Bucket + "/" + prefix }

// Env returns the variables that point AWS's credential chain at this server,
// and away from the user's own settings and from instance metadata.
func (m *MinIO) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + m.Endpoint, "AWS_ENDPOINT_URL_S3=", "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=" + MinIOUser, "AWS_SECRET_ACCESS_KEY=" + MinIOPassword, "AWS_SESSION_TOKEN=",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Setenv sets [MinIO.Env] in this process until the test ends.
func (m *MinIO) Setenv(t testing.TB) {
	for _, variable := range m.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}
