package credentials

// This file keeps the process's own logins from whoever writes an object. An
// object may use them, but must not get to see them.

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
)

// The patterns for AWS's hosts are whole and strict. Its customers run servers of
// their own under amazonaws.com, and the library's patterns admit those.
const (
	regionPattern = `[a-z]{2,4}(-[a-z]+)+-\d+`
	domainPattern = `\.(amazonaws\.(com|com\.cn|eu)|sc2s\.sgov\.gov|c2s\.ic\.gov|cloud\.adc-e\.uk|csp\.hci\.ic\.gov)`
	vpcPattern    = `vpce-[a-z0-9-]+\.`
)

func awsHost(forms ...string) *regexp.Regexp {
	return regexp.MustCompile(`^(?i:` + strings.Join(forms, "|") + `)(:443)?$`)
}

var (
	awsRegion = regexp.MustCompile(`^` + regionPattern + `$`)
	ecrHost   = awsHost(
		`public\.ecr\.aws`,
		`\d+\.dkr[.-]ecr(-fips)?\.`+regionPattern+`(`+domainPattern+`|\.on\.aws)`,
	)
	codeCommitHost = awsHost(`git-codecommit(-fips)?\.` + regionPattern + domainPattern)
	s3Host         = awsHost(
		`s3(-fips|-accelerate|-external-1)?(\.dualstack)?([.-]`+regionPattern+`)?`+domainPattern,
		`s3express-[a-z0-9-]+-az\d+\.`+regionPattern+domainPattern,
		`bucket\.`+vpcPattern+`s3\.`+regionPattern+`\.vpce`+domainPattern,
	)
	stsHost = awsHost(
		`sts(-fips)?(\.`+regionPattern+`)?`+domainPattern,
		vpcPattern+`sts(-fips)?\.`+regionPattern+`\.vpce`+domainPattern,
	)
)

// exposure names a setting of an object through which its author could read a
// token, and says how the process's operator sets the same.
type exposure struct{ setting, instead string }

var errNotLent = errors.New("tagtide's own cloud identity is not lent")

func (e *exposure) refusal() error {
	const ownLogin = "a secretRef with provider generic, or in a cluster a serviceAccountName"
	return fmt.Errorf("%w: %w with %s; %s, or give the object a login of its own (%s)",
		ErrProviderConfig, errNotLent, e.setting, e.instead, ownLogin)
}

// exposure returns nil for a route that the object has left alone. A proxy is
// enough by itself, since metadata servers give out tokens over plain HTTP.
func (r route) exposure() *exposure {
	switch {
	case r.proxy != nil:
		return &exposure{"an object's proxy", "remove proxySecretRef and set HTTPS_PROXY for tagtide"}
	case r.ownCA:
		return &exposure{"an object's CA", "move ca.crt from its Secret to tagtide's SSL_CERT_DIR"}
	case r.insecure:
		return &exposure{"spec.insecure", "remove that"}
	}
	return nil
}

// stsExposure returns nil unless the identity would be traded at a stranger's endpoint.
func stsExposure(sts *sourcev1.BucketSTSSpec) *exposure {
	if sts == nil {
		return nil
	}
	if host, isHTTPS := strings.CutPrefix(sts.Endpoint, "https://"); isHTTPS && stsHost.MatchString(host) {
		return nil
	}
	return &exposure{"an sts.endpoint that is not AWS's", "remove sts and set AWS_ENDPOINT_URL_STS for tagtide"}
}

// endpointExposure returns nil for S3 itself, and for the server that the operator names in its place.
func endpointExposure(spec *sourcev1.BucketSpec) *exposure {
	scheme := "https"
	if spec.Insecure {
		scheme = "http"
	}
	for _, variable := range []string{"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"} {
		named, err := url.Parse(os.Getenv(variable))
		if err == nil && named.Scheme == scheme && strings.EqualFold(named.Host, spec.Endpoint) {
			return nil
		}
	}
	if !spec.Insecure && s3Host.MatchString(spec.Endpoint) {
		return nil
	}
	return &exposure{"an endpoint that is not S3 over HTTPS", "name its URL in tagtide's AWS_ENDPOINT_URL_S3"}
}

// confine keeps the process's identity from an object that would expose it. In a
// cluster the object fails. From files the provider counts as not at hand, since
// there the process's identity also stands in for service accounts.
func (c cloud) confine(e *exposure) (cloud, error) {
	switch {
	case e == nil || !c.own:
	case c.opts.HostLogins:
		c.withheld = e.refusal()
	default:
		return cloud{}, e.refusal()
	}
	return c, nil
}

// lendsHostLogins reports whether the user's own logins may stand in on a route.
// They may not if the object's proxy could read them.
func (r *Resolver) lendsHostLogins(via route) bool {
	if !r.opts.HostLogins {
		return false
	}
	isReadable := via.proxy != nil && (via.ownCA || via.insecure || r.hasPlainMirror())
	if isReadable {
		r.notice("readable proxy", "this machine's logins are not sent through an object's proxy "+
			"together with its CA, or without TLS: where a login is needed, name a Secret")
	}
	return !isReadable
}
