package kube

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tagtide/tagtide/internal/objects"
)

const (
	// requestGap is the least time between two requests for one object.
	requestGap = 500 * time.Millisecond
	// tagsPrefix follows the time in a request's value, and precedes the tags that
	// webhooks announced, joined by commas. To Flux the whole value is opaque.
	tagsPrefix = " tags="
	// maxTags is how many of the latest tags a request carries.
	maxTags = 16
)

var validTag = regexp.MustCompile(`^\w[\w.+-]{0,127}$`)

// requests are wishes to run an object that another process leads.
type requests struct {
	queue queue
	// sent holds when each object was last patched.
	sent *lru.Cache[objects.Key, time.Time]

	mu sync.Mutex
	// tags holds those that are yet to be sent.
	tags map[objects.Key][]string
}

func newRequests() requests {
	sent, _ := lru.New[objects.Key, time.Time](4096) // it fails only for a size below one
	return requests{queue: newQueue(), sent: sent, tags: map[objects.Key][]string{}}
}

// Request asks whoever leads an object to run it, with a patch that is sent
// after the call, and tells it of tags that a webhook announced. Calls that come
// close together share one patch. It does not block.
func (d *Door) Request(key objects.Key, tags ...string) {
	d.requests.addTags(key, tags)
	d.requests.queue.Add(key)
}

func (r *requests) addTags(key objects.Key, tags []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tags = fitTags(slices.Concat(r.tags[key], tags))
	if len(tags) > 0 {
		r.tags[key] = tags
	}
}

func (r *requests) takeTags(key objects.Key) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.tags, key)
	return r.tags[key]
}

// fitTags keeps the latest tags that are valid.
func fitTags(tags []string) []string {
	tags = slices.Compact(slices.DeleteFunc(tags, func(tag string) bool { return !validTag.MatchString(tag) }))
	return tags[max(0, len(tags)-maxTags):]
}

// tagsIn returns the tags that a request carries.
func tagsIn(request string) []string {
	_, tags, _ := strings.Cut(request, tagsPrefix)
	return fitTags(strings.Split(tags, ","))
}

func (d *Door) patchRequest(ctx context.Context, key objects.Key) error {
	if last, _ := d.requests.sent.Get(key); time.Since(last) < requestGap {
		d.requests.queue.AddAfter(key, requestGap-time.Since(last))
		return nil
	}
	tags := d.requests.takeTags(key)
	d.mu.Lock()
	resource := d.kinds[key.Kind].resource
	d.mu.Unlock()
	if resource.Empty() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	request := time.Now().Format(time.RFC3339Nano)
	if len(tags) > 0 {
		request += tagsPrefix + strings.Join(tags, ",")
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, meta.ReconcileRequestAnnotation, request)
	heads := d.heads.Resource(resource).Namespace(key.Namespace)
	_, err := heads.Patch(ctx, key.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	d.requests.sent.Add(key, time.Now())
	if client.IgnoreNotFound(err) != nil {
		d.requests.addTags(key, tags)
	}
	return err
}
