package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// patience is how long an operation may make no progress.
const patience = 10 * time.Second

// newS3Client sets up a client as AWS's own tools would.
func newS3Client(ctx context.Context) (*minio.Client, *http.Transport, error) {
	base := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = 64
		t.DisableCompression = true
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(base))
	if err != nil {
		return nil, nil, fmt.Errorf("AWS configuration: %w", err)
	}
	address := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), aws.ToString(cfg.BaseEndpoint), "https://s3.amazonaws.com")
	endpoint, err := url.Parse(address)
	if err != nil || !isEndpoint(endpoint) {
		return nil, nil, errors.New("AWS_ENDPOINT_URL must have the form http://host:port or https://host")
	}
	transport := cfg.HTTPClient.(*awshttp.BuildableClient).GetTransport() // with AWS_CA_BUNDLE applied
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.New(awsChain{cfg.Credentials}),
		Secure:     endpoint.Scheme == "https",
		Transport:  transport,
		Region:     cfg.Region,
		MaxRetries: 3,
	})
	return client, transport, err
}

func isEndpoint(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Host != "" && len(u.Path) <= 1
}

// awsChain hands the AWS SDK's credentials to the S3 client.
type awsChain struct{ provider aws.CredentialsProvider }

// IsExpired leaves caching and renewal to the SDK.
func (awsChain) IsExpired() bool { return true }

func (c awsChain) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return c.Retrieve()
}

func (c awsChain) Retrieve() (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	found, err := c.provider.Retrieve(ctx)
	if err != nil {
		const advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role"
		return credentials.Value{}, fmt.Errorf("no AWS credentials (%s): %w", advice, err)
	}
	return credentials.Value{
		AccessKeyID:     found.AccessKeyID,
		SecretAccessKey: found.SecretAccessKey,
		SessionToken:    found.SessionToken,
		SignerType:      credentials.SignatureV4,
	}, nil
}

var errSilent = errors.New("the S3 server has stopped answering")

// watchdog ends a request that makes no progress. Each Read or Write is progress.
type watchdog struct {
	timer    *time.Timer
	patience time.Duration
}

func (w watchdog) Read(p []byte) (int, error) { return w.Write(p) }

func (w watchdog) Write(p []byte) (int, error) {
	w.timer.Reset(w.patience)
	return len(p), nil
}

// call runs requests under a watchdog, and turns S3's errors into ours.
func call(ctx context.Context, requests func(context.Context, watchdog) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	dog := watchdog{time.AfterFunc(patience, func() { cancel(errSilent) }), patience}
	defer dog.timer.Stop()

	err := requests(ctx, dog)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		return err
	}
	// Old MinIO releases answer a failed condition with 304.
	conditionFailed := answer.StatusCode == http.StatusPreconditionFailed || answer.StatusCode == http.StatusNotModified
	told := fmt.Errorf("S3 answered %d %s: %w", answer.StatusCode, answer.Code, err)
	switch {
	case answer.Code == minio.NoSuchKey:
		return ErrNotFound
	case answer.Code == minio.NoSuchBucket:
		return errors.New("the bucket does not exist; create it first")
	case conditionFailed, answer.Code == "ConditionalRequestConflict":
		return ErrConflict
	case answer.StatusCode == http.StatusNotImplemented, answer.Code == minio.NotImplemented:
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, told)
	case answer.StatusCode == http.StatusInsufficientStorage, slices.Contains(quotaCodes, answer.Code):
		return fmt.Errorf("%w: %w", syscall.ENOSPC, told)
	}
	return told
}

// quotaCodes are those of MinIO and Ceph for a bucket that has reached its quota.
var quotaCodes = []string{"XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}

// answerIn returns the server's answer that an error holds, or an empty one.
func answerIn(err error) minio.ErrorResponse {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer
}
