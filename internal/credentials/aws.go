package credentials

import (
	"context"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/fluxcd/pkg/auth"
	"github.com/fluxcd/pkg/auth/aws"
)

// awsProvider is Flux's, except that it works when AWS_CA_BUNDLE is set. The SDK
// can add that bundle only to an HTTP client of its own kind, and fails otherwise.
type awsProvider struct{ aws.Provider }

func (awsProvider) NewControllerToken(ctx context.Context, opts ...auth.Option) (auth.Token, error) {
	client := awshttp.NewBuildableClient().WithTimeout(10 * time.Second)
	return aws.Provider{Implementation: awsConfigLoader{client: client}}.NewControllerToken(ctx, opts...)
}

// awsConfigLoader has the one call that NewControllerToken makes.
type awsConfigLoader struct {
	aws.Implementation
	client *awshttp.BuildableClient
}

func (l awsConfigLoader) LoadDefaultConfig(
	ctx context.Context, opts ...func(*config.LoadOptions) error,
) (awssdk.Config, error) {
	return config.LoadDefaultConfig(ctx, append(opts, config.WithHTTPClient(l.client))...)
}
