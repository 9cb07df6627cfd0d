package slowhash

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestURLsThatHoldNoSecretStayAsTheyAre(t *testing.T) {
	for _, address := range []string{"https://git.test/a", "ssh://git@git.test:22/a", "oci://[::1]:5000/a@sha256:00"} {
		if got := URL(address); got != address {
			t.Errorf("%s became %s", address, got)
		}
		text, _ := json.Marshal(map[string]string{"url": address, "email": "me@git.test"})
		if got := JSON(text); string(got) != string(text) {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestASecretInAURLIsHiddenButCounts(t *testing.T) {
	for _, form := range []string{
		"https://me:%s@git.test/a", "https://%s@git.test/a", "ssh://git:%s@git.test/a", "https://charts.test/?a=b&sig=%s",
		"https://me:a/%s@git.test/a", "https://me:<%s&@git.test/a",
	} {
		one, other := fmt.Sprintf(form, "hunter2"), fmt.Sprintf(form, "hunter3")
		if got := URL(one); strings.Contains(got, "hunter") || got == URL(other) {
			t.Errorf("%s became %s, and %s became %s", one, got, other, URL(other))
		}
		text, _ := json.Marshal([]string{"a", one})
		if got := JSON(text); strings.Contains(string(got), "hunter") {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestSumsDependOnSaltAndSecretAlone(t *testing.T) {
	first := Sum("ab", "c")
	sums.Purge()
	if again := Sum("ab", "c"); again != first {
		t.Errorf("got %s, and then %s", first, again)
	}
	if first == Sum("a", "bc") || first == Sum("ba", "c") || first == Sum("ab", "d") {
		t.Error("other inputs give the same sum")
	}
}

func BenchmarkNewSecret(b *testing.B) {
	for b.Loop() {
		stretch("salt", "hunter2")
	}
}

func BenchmarkKnownSecret(b *testing.B) {
	for b.Loop() {
		Sum("salt", "hunter2")
	}
}
