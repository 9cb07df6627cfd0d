package webhook

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
)

// A notification is one event of distribution, GitLab's registry or ACR.
type notification struct {
	Action  string
	Target  struct{ MediaType, Repository, Tag string }
	Request struct{ Host string }
}

// pushes leaves out pulls, and the uploads of blobs, which are "push" events too.
func (n notification) pushes() []push {
	t := n.Target
	manifest := t.Tag != "" || strings.Contains(t.MediaType, ".manifest.") || strings.Contains(t.MediaType, ".index.")
	if !manifest || n.Action != "push" {
		return nil
	}
	return []push{{host: n.Request.Host, path: t.Repository, tag: t.Tag}}
}

func distributionPushes(_ http.Header, body []byte) (pushes []push, err error) {
	var envelope struct{ Events []notification }
	err = json.Unmarshal(body, &envelope)
	for _, event := range envelope.Events {
		pushes = append(pushes, event.pushes()...)
	}
	return pushes, err
}

func acrPushes(_ http.Header, body []byte) ([]push, error) {
	var event notification
	err := json.Unmarshal(body, &event)
	return event.pushes(), err
}

func dockerHubPushes(_ http.Header, body []byte) ([]push, error) {
	var event struct {
		PushData   struct{ Tag string } `json:"push_data"`
		Repository struct {
			Name string `json:"repo_name"`
		}
	}
	err := json.Unmarshal(body, &event)
	path := event.Repository.Name
	if path != "" && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	return []push{{host: "index.docker.io", path: path, tag: event.PushData.Tag}}, err
}

type harborData struct {
	Repository struct {
		Name string `json:"repo_full_name"`
	}
	Resources []struct {
		Tag string
		URL string `json:"resource_url"`
	}
}

func (d harborData) pushes() (pushes []push) {
	for _, resource := range d.Resources {
		pushes = append(pushes, push{
			host: splitReference(resource.URL).host,
			path: d.Repository.Name,
			tag:  resource.Tag,
		})
	}
	return pushes
}

func harborPushes(_ http.Header, body []byte) ([]push, error) {
	var event struct {
		Type string
		Data harborData `json:"event_data"`
	}
	if err := json.Unmarshal(body, &event); err != nil || event.Type != "PUSH_ARTIFACT" {
		return nil, err
	}
	return event.Data.pushes(), nil
}

type githubPackage struct {
	Name    string
	Type    string `json:"package_type"`
	Owner   struct{ Login string }
	Version struct {
		URL       string                              `json:"package_url"`
		Container struct{ Tag struct{ Name string } } `json:"container_metadata"`
	} `json:"package_version"`
}

func githubPushes(header http.Header, body []byte) ([]push, error) {
	if kind := header.Get("X-GitHub-Event"); kind != "package" && kind != "registry_package" {
		return nil, nil
	}
	var event struct {
		Action          string
		Package         githubPackage
		RegistryPackage githubPackage `json:"registry_package"`
	}
	err := json.Unmarshal(body, &event)
	p := cmp.Or(event.Package, event.RegistryPackage)
	// An image keeps the type "docker" if it was moved to GHCR from GitHub's older registry.
	isImage := strings.EqualFold(p.Type, "container") || p.Type == "docker"
	if err != nil || event.Action != "published" && event.Action != "updated" || !isImage {
		return nil, err
	}
	named := cmp.Or(splitReference(p.Version.URL), push{host: "ghcr.io", path: p.Owner.Login + "/" + p.Name})
	named.tag = cmp.Or(p.Version.Container.Tag.Name, named.tag)
	return []push{named}, nil
}

func quayPushes(_ http.Header, body []byte) (pushes []push, err error) {
	var event struct {
		Repository string
		URL        string   `json:"docker_url"`
		Tags       []string `json:"updated_tags"`
	}
	err = json.Unmarshal(body, &event)
	if len(event.Tags) == 0 {
		event.Tags = []string{""} // a push by digest
	}
	named := cmp.Or(splitReference(event.URL), push{path: event.Repository})
	for _, named.tag = range event.Tags {
		pushes = append(pushes, named)
	}
	return pushes, err
}

// giteaEventName falls back on the event's type, as Forgejo gives a package event no name.
func giteaEventName(header http.Header) string {
	return cmp.Or(header.Get("X-Gitea-Event"), header.Get("X-Forgejo-Event"), header.Get("X-Forgejo-Event-Type"))
}

func giteaPushes(header http.Header, body []byte) ([]push, error) {
	if giteaEventName(header) != "package" {
		return nil, nil
	}
	var event struct {
		Action  string
		Package struct {
			Type, Name, Version string
			Owner               struct{ Login string }
			Page                string `json:"html_url"`
		}
	}
	err := json.Unmarshal(body, &event)
	if err != nil || event.Action != "created" || event.Package.Type != "container" {
		return nil, err
	}
	p := event.Package
	page, err := url.Parse(p.Page)
	if err != nil {
		return nil, err
	}
	return []push{{host: page.Host, path: p.Owner.Login + "/" + p.Name, tag: p.Version}}, nil
}

func artifactoryPushes(_ http.Header, body []byte) ([]push, error) {
	var event struct {
		Domain string
		Type   string `json:"event_type"`
		Data   struct {
			Store string `json:"repo_key"`
			Image string `json:"image_name"`
			Tag   string
		}
	}
	if err := json.Unmarshal(body, &event); err != nil || event.Domain != "docker" || event.Type != "pushed" {
		return nil, err
	}
	return []push{{store: event.Data.Store, path: event.Data.Image, tag: event.Data.Tag}}, nil
}

// nexusPushes takes asset events too: an untagged manifest makes no component.
func nexusPushes(header http.Header, body []byte) ([]push, error) {
	var event struct {
		Action, RepositoryName string
		Component, Asset       struct{ Format, Name, Version string }
	}
	if err := json.Unmarshal(body, &event); err != nil || event.Action != "CREATED" && event.Action != "UPDATED" {
		return nil, err
	}
	switch kind := header.Get("X-Nexus-Webhook-Id"); {
	case kind == "rm:repository:component" && event.Component.Format == "docker":
		return []push{{store: event.RepositoryName, path: event.Component.Name, tag: event.Component.Version}}, nil
	// A pull updates an asset's time of last download, so only a new one counts.
	case kind == "rm:repository:asset" && event.Asset.Format == "docker" && event.Action == "CREATED":
		asset := strings.TrimPrefix(strings.TrimPrefix(event.Asset.Name, "/"), "v2/")
		if path, tag, ok := strings.Cut(asset, "/manifests/"); ok {
			return []push{{store: event.RepositoryName, path: path, tag: tag}}, nil
		}
	}
	return nil, nil
}

func pubSubPushes(header http.Header, body []byte) ([]push, error) {
	var envelope struct{ Message struct{ Data []byte } }
	if err := json.Unmarshal(body, &envelope); err != nil || len(envelope.Message.Data) == 0 {
		return nil, err
	}
	return garPushes(header, envelope.Message.Data)
}

func garPushes(_ http.Header, body []byte) ([]push, error) {
	var event struct{ Action, Digest, Tag string }
	if err := json.Unmarshal(body, &event); err != nil || event.Action != "INSERT" {
		return nil, err
	}
	return []push{splitReference(cmp.Or(event.Tag, event.Digest))}, nil
}

func ecrPushes(_ http.Header, body []byte) ([]push, error) {
	var event struct {
		Account, Region string
		Detail          struct {
			Result     string
			Action     string `json:"action-type"`
			Repository string `json:"repository-name"`
			Tag        string `json:"image-tag"`
		}
	}
	err := json.Unmarshal(body, &event)
	d := event.Detail
	// A replica's region sees no push.
	if err != nil || d.Action != "PUSH" && d.Action != "REPLICATE" || d.Result != "SUCCESS" {
		return nil, err
	}
	host := event.Account + ".dkr.ecr." + event.Region + ".amazonaws.com"
	if strings.HasPrefix(event.Region, "cn-") {
		host += ".cn"
	}
	return []push{{host: host, path: d.Repository, tag: d.Tag}}, nil
}

// cloudEventPushes reads structured mode, and binary mode, where the body is the data.
func cloudEventPushes(header http.Header, body []byte) ([]push, error) {
	event := struct {
		Type, Subject string
		Data          json.RawMessage
	}{Type: header.Get("Ce-Type"), Subject: header.Get("Ce-Subject")}
	if event.Type != "" {
		event.Data = body
	} else if err := json.Unmarshal(body, &event); err != nil {
		return nil, err
	}
	kind := strings.ToLower(event.Type)
	switch {
	case kind == "harbor.artifact.pushed":
		var data harborData
		err := json.Unmarshal(event.Data, &data)
		return data.pushes(), err
	case kind == "zotregistry.image.updated":
		var data struct{ Name, Reference string }
		err := json.Unmarshal(event.Data, &data)
		return []push{{path: data.Name, tag: data.Reference}}, err
	case strings.HasPrefix(kind, "harbor."), strings.HasPrefix(kind, "zotregistry."),
		strings.Contains(kind, "pull"), strings.Contains(kind, "delete"):
		return nil, nil
	}
	// Argo CD Image Updater's convention, under any type. Data of another shape is another kind of event.
	var data struct{ RegistryURL, Registry, RepositoryName, Repository, ImageTag, Tag string }
	_ = json.Unmarshal(event.Data, &data)
	host := strings.TrimPrefix(strings.TrimPrefix(cmp.Or(data.RegistryURL, data.Registry), "https://"), "http://")
	var path, tag string
	namesImages := strings.Contains(kind, "image") || strings.Contains(kind, "container")
	if namesImages || strings.HasPrefix(kind, "com.amazon.ecr.") {
		path, tag, _ = strings.Cut(event.Subject, ":")
	}
	return []push{
		{
			host: strings.TrimSuffix(host, "/"),
			path: cmp.Or(data.RepositoryName, data.Repository, path),
			tag:  cmp.Or(data.ImageTag, data.Tag, tag),
		},
	}, nil
}
