package test

import (
	"archive/tar"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

const (
	webRepository = "/v2/team/web/"
	manifestType  = "application/vnd.oci.image.manifest.v1+json"
	signatureType = "application/vnd.dev.cosign.simplesigning.v1+json"
	chartMetadata = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
)

func descriptor(mediaType, content string, size int) string {
	return fmt.Sprintf(`{"mediaType": %q, "digest": "sha256:%s", "size": %d}`, mediaType, hexOf(content), size)
}

// blob serves content, and returns its descriptor.
func (s site) blob(mediaType, content string) string {
	s.serve(webRepository+"blobs/sha256:"+hexOf(content), content)
	return descriptor(mediaType, content, len(content))
}

func times(n int, item string) string { return strings.Repeat(item+",", n-1) + item }

func manifestOf(config, layers string) string {
	return fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`, manifestType, config, layers)
}

func indexOf(manifests string) string {
	return `{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [` + manifests + `]}`
}

// artifact serves a manifest as the only tag, and returns an OCIRepository for it.
func (s site) artifact(manifest, spec string) string {
	s.serve(webRepository+"tags/list", `{"tags": ["1.0.0"]}`)
	s.serve(webRepository+"manifests/1.0.0", manifest)
	s.serve(webRepository+"manifests/sha256:"+hexOf(manifest), manifest)
	return harness.Object(objects.OCIRepository, "web", "url: 'oci://%s/team/web', insecure: true, interval: 1h, timeout: 10m, ref: {tag: 1.0.0}, %s", s.host, spec)
}

func (s site) layers(descriptors string) string {
	return s.artifact(manifestOf(s.blob("config", "{}"), descriptors), "")
}

func (s site) archive(content string) string { return s.layers(s.blob("layer", content)) }

func TestLimitsOnTagLists(t *testing.T) {
	list := func(answer http.HandlerFunc) func(site) string {
		return func(s site) string {
			s.Handle(webRepository+"tags/list", answer)
			return harness.Image(s.host, "web", "1.x")
		}
	}
	pages := func(tags int) http.HandlerFunc {
		var page atomic.Int64
		body := `{"tags": [` + times(tags, `"a"`) + `]}`
		return func(w http.ResponseWriter, _ *http.Request) {
			if n := page.Add(1); n <= 20_000 {
				w.Header().Set("Link", fmt.Sprintf(`<?last=%d>; rel="next"`, n))
			}
			fmt.Fprint(w, body)
		}
	}
	tryLimits(t, []limit{
		{name: "endless body", want: "limit of 67108864 bytes", objects: list(endless(`{"tags": [`, always(`"1.0.0",`)))},
		{name: "tags in one page", want: "limit of 2000000 tags", objects: list(pages(15_000_000))},
		{name: "tags in full pages", want: "limit of 2000000 tags", objects: list(pages(1000))},
		{name: "pages", want: "limit of 20000 pages", objects: list(pages(1))},
	})
}

func TestLimitsOnArtifacts(t *testing.T) {
	tryLimits(t, []limit{
		{name: "endless manifest", want: "limit of 4194304 bytes", objects: func(s site) string {
			s.Handle("GET "+webRepository+"manifests/1.0.0", endless("{", always(" ")))
			return s.artifact("{}", "")
		}},
		{name: "manifests", want: "more than 64 manifests", objects: func(s site) string {
			return s.artifact(indexOf(times(64, descriptor(manifestType, "", 2))), "")
		}},
		{name: "layers", want: "more than 1000 layers", objects: func(s site) string { return s.layers(times(1001, s.blob("layer", "x"))) }},
		{name: "download", want: "--max-download-bytes", objects: func(s site) string { return s.layers(descriptor("layer", "", 2*gib-1)) }},
		{name: "blob longer than declared", want: "does not match its digest", objects: func(s site) string {
			layer := tgz(s.t, "a", "b")
			s.Handle("GET "+webRepository+"blobs/sha256:"+hexOf(layer), endless(layer, always("x")))
			return s.archive(layer)
		}},
		{name: "one huge file", want: "--max-unpacked-bytes", objects: func(s site) string {
			return s.archive(gzipped(s.t, func(w *tar.Writer) error { return w.WriteHeader(&tar.Header{Name: "a", Size: 4*gib + 1}) }))
		}},
		{name: "gzip bomb", want: "--max-unpacked-bytes", flags: []string{"--max-unpacked-bytes", "64MiB"}, objects: func(s site) string {
			return s.archive(tgz(s.t, repeatedFiles("d", 65, strings.Repeat("0", mib))...))
		}},
		{name: "files", want: "file count, 250000", objects: func(s site) string { return s.archive(tgz(s.t, repeatedFiles("d", 250_000, "")...)) }},
		{name: "zstd window", want: "window size exceeded", objects: func(s site) string {
			// A frame that asks for 2^25 bytes and an eighth, with one empty block.
			return s.archive("\x28\xb5\x2f\xfd\x00\x79\x01\x00\x00")
		}},
		{name: "ignore file", want: ".sourceignore", objects: func(s site) string {
			return s.archive(tgz(s.t, ".sourceignore", strings.Repeat("\n", mib+1)))
		}},
		{name: "ignore files together", want: ".sourceignore", objects: func(s site) string {
			half := strings.Repeat("\n", mib/2)
			return s.archive(tgz(s.t, ".sourceignore", half, "d/.sourceignore", half+"\n"))
		}},
		{name: "a chart's ignore file", want: `.helmignore" is larger than 1 MiB`, objects: func(s site) string {
			repo := testpeer.StartGitHTTP(s.t, localgit.Options{}).Repo(s.t, "charts")
			repo.Commit(s.t, "main", "Start", map[string]string{"app/Chart.yaml": chartMetadata, "app/.helmignore": strings.Repeat("\n", mib+1)})
			return harness.Object(objects.GitRepository, "charts", "url: %q, interval: 1h, ref: {branch: main}", repo.URL) +
				harness.Object(objects.HelmChart, "app", "chart: app, interval: 1h, sourceRef: {kind: GitRepository, name: charts}")
		}},
	})
}

func TestLimitsOnBuckets(t *testing.T) {
	bucket := func(ignoreFile http.Handler, list http.HandlerFunc) func(site) string {
		return func(s site) string {
			s.Handle("/files/.sourceignore", ignoreFile)
			s.Handle("/", list)
			return harness.Secret("keys", "accesskey", "a", "secretkey", "b") + harness.Object(objects.Bucket, "files",
				"endpoint: %q, bucketName: files, region: here, insecure: true, secretRef: {name: keys}, interval: 1h, timeout: 10m", s.host)
		}
	}
	var page atomic.Int64
	pages := func(w http.ResponseWriter, _ *http.Request) {
		n := page.Add(1)
		fmt.Fprintf(w, "<ListBucketResult><IsTruncated>%t</IsTruncated><NextContinuationToken>%d</NextContinuationToken>", n < 10_000, n)
		for i := range 1000 {
			fmt.Fprintf(w, "<Contents><Key>%d-%d</Key></Contents>", n, i)
		}
		fmt.Fprint(w, "</ListBucketResult>")
	}
	twoObjects := func(w http.ResponseWriter, _ *http.Request) {
		const object = "<Contents><Key>%s</Key><Size>%d</Size></Contents>"
		fmt.Fprintf(w, "<ListBucketResult>"+object+object+"</ListBucketResult>", "a", gib, "b", gib+1)
	}
	endlessFile := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
		endless("", always("\n"))(w, r)
	})
	tryLimits(t, []limit{
		{name: "endless list", want: "--max-files", objects: bucket(http.NotFoundHandler(), pages)},
		{name: "download", want: "--max-download-bytes", objects: bucket(http.NotFoundHandler(), twoObjects)},
		{name: "endless ignore file", want: `.sourceignore" is larger than 1 MiB`, objects: bucket(endlessFile, twoObjects)},
	})
}

func TestLimitsOnGates(t *testing.T) {
	key, err := localsign.NewKey()
	check(t, err)
	// attached returns objects that verify an artifact, after attach has been given its digest.
	attached := func(attach func(s site, hex string)) func(site) string {
		return func(s site) string {
			manifest := manifestOf(s.blob("config", "{}"), s.blob("layer", "x"))
			attach(s, hexOf(manifest))
			s.HandleFunc(webRepository+"manifests/", func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN"}]}`, http.StatusNotFound)
			})
			return harness.Secret("keys", "cosign.pub", string(key.PublicPEM())) + s.artifact(manifest, "verify: {provider: cosign, secretRef: {name: keys}}")
		}
	}
	signatures := func(layers func(site) string) func(site) string {
		return attached(func(s site, hex string) {
			s.serve(webRepository+"manifests/sha256-"+hex+".sig", manifestOf(descriptor("config", "{}", 2), layers(s)))
		})
	}
	platforms := func(manifest string) func(site) string {
		return func(s site) string {
			s.artifact(manifest, "")
			return harness.Image(s.host, "web", "1.x") + harness.Object(objects.ImageGate, "arm", "platforms: [linux/arm64]")
		}
	}
	tryLimits(t, []limit{
		{name: "signatures", want: "first 100 signatures", objects: signatures(func(s site) string { return times(101, s.blob(signatureType, "claim")) })},
		{name: "signature size", want: "limit of 1048576", objects: signatures(func(site) string { return descriptor(signatureType, "", mib+1) })},
		{name: "referrers", want: "first 50 of 51 referrers", objects: attached(func(s site, hex string) {
			var listed []string
			for i := range 51 {
				manifest := manifestOf(descriptor("config", "{}", 2), descriptor("other", "", i))
				s.serve(webRepository+"manifests/sha256:"+hexOf(manifest), manifest)
				listed = append(listed, descriptor(manifestType, manifest, len(manifest)))
			}
			s.serve(webRepository+"referrers/sha256:"+hex, indexOf(strings.Join(listed, ",")))
		})},
		{name: "endless referrers", want: "limit of 16777216 bytes", objects: attached(func(s site, hex string) {
			s.Handle(webRepository+"referrers/sha256:"+hex, endless("{", always(" ")))
		})},
		{name: "image config", want: "limit of 4194304 bytes",
			objects: platforms(manifestOf(descriptor("application/vnd.oci.image.config.v1+json", "", 4*mib+1), ""))},
		{name: "entries with no platform", want: "more than 64 entries", objects: platforms(indexOf(times(65, descriptor(manifestType, "", 2))))},
	})
}

func TestLimitsOnHelmRepositories(t *testing.T) {
	repository := func(s site) string {
		return harness.Object(objects.HelmRepository, "charts", "url: %q, interval: 1h, timeout: 10m", s.url)
	}
	index := func(answer http.HandlerFunc, more string) func(site) string {
		return func(s site) string {
			s.Handle("/index.yaml", answer)
			return repository(s) + more
		}
	}
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "apiVersion: v1\n", body) }
	}
	const listing = "entries:\n  app:\n  - {name: app, version: 1.0.0, urls: [app.tgz]}\n"
	helmChart := harness.Object(objects.HelmChart, "app", "chart: app, interval: 1h, sourceRef: {kind: HelmRepository, name: charts}")
	chartPolicy := harness.Object(objects.ChartPolicy, "app", "chart: app, policy: {semver: {range: 1.x}}, sourceRef: {kind: HelmRepository, name: charts}")
	pack := func(s site, pairs ...string) string {
		return tgz(s.t, append([]string{"app/Chart.yaml", chartMetadata}, pairs...)...)
	}
	chart := func(files func(site) []string) func(site) string {
		return func(s site) string {
			s.serve("/app.tgz", pack(s, files(s)...))
			return index(text(listing), helmChart)(s)
		}
	}
	zeros := strings.Repeat("0", 5*mib)
	tryLimits(t, []limit{
		{name: "endless index", want: "index size, 128 MiB", objects: index(endless("", always("#\n")), "")},
		{name: "index of a policy", want: "index size, 1.0 MiB", flags: []string{"--controllers", "images", "--max-index-bytes", "1MiB"},
			objects: index(text(listing+strings.Repeat("\n", mib)), chartPolicy)},
		{name: "index in flow style", want: "limit of 8388608 bytes", objects: index(text("entries: {app: [\n"+strings.Repeat("1,\n", 3*mib)+"]}"), "")},
		{name: "nested aliases in an index", want: aliasRefusal, objects: index(text(nestedAliases), "")},
		{name: "long aliases in an index", want: aliasRefusal, objects: index(text(longAliases), "")},
		{name: "endless chart", want: "chart size, 10 MiB", objects: func(s site) string {
			s.Handle("/app.tgz", endless("", always("x")))
			return index(text(listing), helmChart)(s)
		}},
		{name: "endless chart of a policy", want: "chart size, 10 MiB", objects: func(s site) string {
			s.Handle("/app.tgz", endless("", always("x")))
			return index(text(listing), chartPolicy+harness.Object(objects.ImageGate, "aged", "minimumAge: 1h"))(s)
		}},
		{name: "file in a chart", want: "maximum file size", objects: chart(func(site) []string { return []string{"app/big", zeros + "0"} })},
		{name: "chart bomb", want: "limit of 100 MiB", objects: chart(func(site) []string { return repeatedFiles("app", 20, zeros) })},
		{name: "empty files in a chart", want: "limit of 100 MiB", objects: chart(func(site) []string { return repeatedFiles("app", 205_000, "") })},
		{name: "chart bomb in dependencies", want: "limit of 100 MiB", objects: chart(func(s site) (pairs []string) {
			inner := pack(s, repeatedFiles("app", 10, zeros)...)
			for i := range 40 {
				pairs = append(pairs, fmt.Sprintf("app/charts/%d.tgz", i), inner)
			}
			return pairs
		})},
		{name: "aliases in a dependency's values", want: aliasRefusal, objects: chart(func(s site) []string {
			return []string{"app/charts/inner.tgz", pack(s, "app/values.yaml", longAliases)}
		})},
		{name: "aliases in a chart's metadata", want: aliasRefusal, objects: func(s site) string {
			s.serve("/app.tgz", tgz(s.t, "app/Chart.yaml", chartMetadata+longAliases))
			return index(text(listing), helmChart)(s)
		}},
		{name: "aliases in a values file", want: aliasRefusal, objects: func(s site) string {
			s.serve("/app.tgz", pack(s, "app/prod.yaml", longAliases))
			return index(text(listing), strings.Replace(helmChart, "chart:", "valuesFiles: [prod.yaml], chart:", 1))(s)
		}},
		{name: "endless provenance", want: "limit of 1048576 bytes", objects: func(s site) string {
			s.serve("/app.tgz", pack(s))
			s.Handle("/app.tgz.prov", endless("", always("x")))
			return harness.Secret("keys", "key.asc", string(testpeer.NewPGPKey(s.t, "signer").Public)) +
				index(text(listing), strings.Replace(helmChart, "metadata: {", "metadata: {annotations: {tagtide.io/provenance-secret: keys}, ", 1))(s)
		}},
	})
}
