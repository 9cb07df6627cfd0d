package engine

import "github.com/tagtide/tagtide/internal/objects"

// A Topic is something that a run can depend on. When it changes, the object runs again.
type Topic struct {
	aspect aspect
	key    objects.Key
}

type aspect uint8

const (
	specAndResult aspect = iota
	specAlone
	completeness
)

// Object is an object's spec and the results of its runs. A key with no name
// stands for every object of its kind in its namespace, or in all if it has none.
func Object(key objects.Key) Topic { return Topic{specAndResult, key} }

// SpecOf is like [Object], but the object's runs and status wake nothing.
func SpecOf(key objects.Key) Topic { return Topic{specAlone, key} }

// Completeness is the answer of [Engine.Incomplete].
func Completeness() Topic { return Topic{aspect: completeness} }

// lists returns the topics of the two lists that hold t's object.
func (t Topic) lists() [2]Topic {
	inNamespace := objects.Key{Kind: t.key.Kind, Namespace: t.key.Namespace}
	everywhere := objects.Key{Kind: t.key.Kind}
	return [2]Topic{{t.aspect, inNamespace}, {t.aspect, everywhere}}
}
