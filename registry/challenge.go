package registry

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
)

// authScheme is a way to authenticate. The zero value is none.
type authScheme string

const (
	basicScheme  authScheme = "basic"
	bearerScheme authScheme = "bearer"
)

// challenge is a WWW-Authenticate header.
type challenge struct {
	scheme                authScheme
	realm, service, scope string
}

var (
	basicChallenge     = regexp.MustCompile(`(?i)(?:^|,)\s*basic(?:[\s,]|$)`)
	bearerChallenge    = regexp.MustCompile(`(?i)(?:^|,)\s*bearer\s(.*)`)
	challengeParameter = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))`)
)

// parseChallenge returns the bearer challenge if there is one, else the basic one.
func parseChallenge(h http.Header) challenge {
	offered := strings.Join(h.Values("Www-Authenticate"), ",")
	bearer := bearerChallenge.FindStringSubmatch(offered)
	if bearer == nil {
		if basicChallenge.MatchString(offered) {
			return challenge{scheme: basicScheme}
		}
		return challenge{}
	}
	values := map[string]string{}
	for _, parameter := range challengeParameter.FindAllStringSubmatch(bearer[1], -1) {
		key, quoted, bare := strings.ToLower(parameter[1]), parameter[2], parameter[3]
		values[key] = cmp.Or(values[key], quoted, bare) // a later challenge has a realm too
	}
	return challenge{scheme: bearerScheme, realm: values["realm"], service: values["service"], scope: values["scope"]}
}
