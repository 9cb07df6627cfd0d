// Package slowhash names secrets in what outlives the process, such as the store
// and the names of cache folders.
//
// A key would be faster, but a restart often has nothing but the store and the
// objects, and a key in the store is no key. So each guess is made to cost
// instead, with Argon2id. A process pays once for each distinct secret.
package slowhash

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"regexp"
	"runtime"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/crypto/argon2"
	"golang.org/x/sync/semaphore"

	"github.com/tagtide/tagtide/internal/transport"
)

// Changing the cost changes every sum, and so discards stored scans and verdicts.
const (
	passes    = 2
	memoryKiB = 8 << 10
	sumBytes  = 16
)

var (
	sums, _ = lru.New[[sha256.Size]byte, func() string](1 << 14) // it fails only for a size below 1
	// hashing bounds the memory that a start with many secrets takes.
	hashing = semaphore.NewWeighted(int64(min(runtime.GOMAXPROCS(0), 4)))
)

// Sum returns a text that is the same, in any process, only for the same salt and secret.
func Sum(salt, secret string) string {
	key := sha256.Sum256(fmt.Appendf(nil, "%d %s%s", len(salt), salt, secret))
	if sum, ok := sums.Get(key); ok {
		return sum()
	}
	sum := sync.OnceValue(func() string { return stretch(salt, secret) })
	if earlier, ok, _ := sums.PeekOrAdd(key, sum); ok {
		return earlier()
	}
	return sum()
}

func stretch(salt, secret string) string {
	_ = hashing.Acquire(context.Background(), 1) // it fails only when its context ends
	defer hashing.Release(1)
	return hex.EncodeToString(argon2.IDKey([]byte(secret), []byte("tagtide "+salt), passes, memoryKiB, 1, sumBytes))
}

// URL returns a text that can be hashed in place of a URL. It has a sum for the
// login and the query, and is the URL itself if that has neither.
func URL(address string) string {
	public := transport.Redact(address)
	u, err := url.Parse(address)
	if err != nil {
		return public + " " + Sum(public, address)
	}
	_, hasPassword := u.User.Password()
	// Over HTTP, a user name alone is often a token.
	hasLogin := hasPassword || u.User != nil && u.Scheme != "ssh"
	if !hasLogin && u.RawQuery == "" {
		return address
	}
	secret := u.User.String() + "?" + u.RawQuery
	u.User, u.RawQuery = nil, ""
	return u.String() + " " + Sum(u.Host, secret)
}

var quotedURL = regexp.MustCompile(`"[a-zA-Z]+://(?:[^"\\]|\\.)*[@?](?:[^"\\]|\\.)*"`)

// JSON applies [URL] to the strings of a JSON text. The result is fit only for hashing.
func JSON(text []byte) []byte {
	return quotedURL.ReplaceAllFunc(text, func(quoted []byte) []byte {
		return []byte(`"` + URL(string(quoted[1:len(quoted)-1])) + `"`)
	})
}
