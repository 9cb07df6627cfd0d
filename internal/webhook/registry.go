package webhook

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/tagtide/tagtide/policy"
)

// A push is what an event says has arrived in a registry.
type push struct {
	host, path, tag string
	// store is the Nexus or Artifactory repository that holds path.
	store string
}

// A sender is one registry's dialect.
type sender struct {
	name  string
	parse func(header http.Header, body []byte) ([]push, error)
}

// identify tells the sender by a header of its own, or else by a top-level field.
func identify(header http.Header, fields map[string]json.RawMessage) (sender, bool) {
	has := func(field string) bool { return fields[field] != nil }
	switch {
	case giteaEventName(header) != "": // before GitHub, whose header it sends too
		return sender{"gitea", giteaPushes}, true
	case header.Get("X-GitHub-Event") != "":
		return sender{"github", githubPushes}, true
	case header.Get("X-Nexus-Webhook-Id") != "":
		return sender{"nexus", nexusPushes}, true
	case header.Get("Ce-Type") != "", has("specversion"):
		return sender{"cloudevents", cloudEventPushes}, true
	case has("events"):
		return sender{"distribution", distributionPushes}, true
	case has("push_data"):
		return sender{"dockerhub", dockerHubPushes}, true
	case has("event_data"):
		return sender{"harbor", harborPushes}, true
	case has("updated_tags"):
		return sender{"quay", quayPushes}, true
	case has("domain"):
		return sender{"artifactory", artifactoryPushes}, true
	case has("detail-type"):
		return sender{"ecr", ecrPushes}, true
	case has("message"):
		return sender{"gar", pubSubPushes}, true
	case has("target"):
		return sender{"acr", acrPushes}, true
	case has("action") && (has("digest") || has("tag")): // a subscription with payload unwrapping
		return sender{"gar", garPushes}, true
	}
	return sender{}, false
}

func (h *handler) registryEvent(header http.Header, body []byte) (receipt, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(body, &fields); err != nil {
		return receipt{Sender: unknownSender}, err
	}
	from, ok := identify(header, fields)
	if !ok {
		return receipt{Sender: unknownSender}, nil
	}
	result := receipt{Sender: from.name}
	pushes, err := from.parse(header, body)
	if err != nil {
		return result, err
	}
	seen := map[push]bool{}
	for _, announced := range pushes {
		for _, p := range h.pullNames(announced) {
			p = p.clean()
			if p.path == "" || seen[p] {
				continue
			}
			seen[p] = true
			woken := h.Pushed(p.host, p.path, p.tag)
			result.Pushes++
			result.Woken += woken
		}
	}
	return result, nil
}

// clean lower-cases the name, and drops a tag that no policy could choose. The
// push itself stays: a new signature may open a gate.
func (p push) clean() push {
	if policy.IsSignatureTag(p.tag) || strings.Contains(p.tag, ":") {
		p.tag = ""
	}
	return push{host: strings.ToLower(p.host), path: strings.ToLower(strings.Trim(p.path, "/")), tag: p.tag}
}

// splitReference takes "host/path:tag@digest" apart. The tag and digest may be missing.
func splitReference(reference string) push {
	name, _, _ := strings.Cut(reference, "@")
	host, rest, _ := strings.Cut(name, "/")
	path, tag, _ := strings.Cut(rest, ":")
	return push{host: host, path: path, tag: tag}
}

// Mapping gives a name by which clients pull from a Nexus or Artifactory
// repository. Their events lack it: it depends on ports and virtual repositories.
type Mapping struct {
	store, host, prefix string
}

// ParseMapping reads "REPOSITORY=HOST" or "REPOSITORY=HOST/PREFIX".
func ParseMapping(text string) (Mapping, error) {
	store, name, _ := strings.Cut(text, "=")
	host, prefix, _ := strings.Cut(name, "/")
	if store == "" || host == "" || strings.Contains(name, "://") {
		return Mapping{}, fmt.Errorf("name mapping %q is not REPOSITORY=HOST[/PREFIX], "+
			"such as docker-local=images.example.com/docker", text)
	}
	return Mapping{store: store, host: host, prefix: strings.Trim(prefix, "/")}, nil
}

// pullNames applies the mappings. A repository with none gets the two usual
// layouts, on any host: a port or subdomain of its own, or its name as a prefix.
func (h *handler) pullNames(p push) []push {
	if p.store == "" || p.path == "" {
		return []push{p}
	}
	var names []push
	for _, m := range h.Names {
		if m.store == p.store {
			names = append(names, push{host: m.host, path: m.prefix + "/" + p.path, tag: p.tag})
		}
	}
	if names == nil {
		return []push{p, {path: p.store + "/" + p.path, tag: p.tag}}
	}
	return names
}
