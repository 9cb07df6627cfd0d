package webhook

import (
	"encoding/json"
	"net/http"
	"slices"
)

// gitEvent reads the push events of GitHub, GitLab, Gitea and Forgejo. A deleted
// ref counts too: it can change what a semver range selects.
func (h *handler) gitEvent(header http.Header, body []byte) (receipt, error) {
	var result receipt
	var isPush bool
	gitea, github, gitlab := giteaEventName(header), header.Get("X-GitHub-Event"), header.Get("X-Gitlab-Event")
	switch {
	case gitea != "":
		result.Sender, isPush = "gitea", gitea == "push"
	case github != "":
		result.Sender, isPush = "github", github == "push"
	case gitlab != "":
		result.Sender, isPush = "gitlab", gitlab == "Push Hook" || gitlab == "Tag Push Hook" || gitlab == "System Hook"
	default:
		result.Sender = unknownSender
	}
	if !isPush {
		return result, nil
	}
	var event struct {
		Ref        string
		Repository struct {
			HTTP string `json:"clone_url"`
			SSH  string `json:"ssh_url"`
		}
		Project struct {
			HTTP string `json:"git_http_url"`
			SSH  string `json:"git_ssh_url"`
		}
	}
	if err := json.Unmarshal(body, &event); err != nil {
		return result, err
	}
	urls := []string{event.Repository.HTTP, event.Repository.SSH, event.Project.HTTP, event.Project.SSH}
	urls = slices.DeleteFunc(urls, func(url string) bool { return url == "" })
	if event.Ref != "" && len(urls) > 0 {
		result.Pushes, result.Woken = 1, h.GitPushed(urls, event.Ref)
	}
	return result, nil
}
