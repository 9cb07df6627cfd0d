package model

import (
	"fmt"
	"slices"
)

// This file is the manual's rules, kept forwards as state. It shares nothing with
// tagtide, which works them out backwards from Git at each run.

// A version n is the tag 1.n.0.
type version int

const none version = -1

func (v version) String() string { return fmt.Sprintf("1.%d.0", int(v)) }

// An image is a repository and its policy.
type image struct {
	name string
	// newest is the highest version that was ever published, and limit the highest that the policy admits.
	newest, limit version
	// published holds the versions that the registry has. Its list leaves out those in omitted.
	published, omitted map[version]bool
	blocks             []block
}

// A block covers one stage, or all if that is empty.
type block struct {
	version version
	stage   string
	// byDigest names the version's digest in place of its tag, and inBranch keeps the Block in Git.
	byDigest, inBranch bool
}

// A place is one image's marker in one stage's file.
type place struct {
	*image
	stage string
	value version
	// earlier holds the values that stood here, the oldest first.
	earlier  []version
	removals []removal
	// loweredFrom holds the versions that last left the place by tagtide's move down.
	loweredFrom map[version]bool
	// overruled is what a person replaced when they put one of those back, or none.
	overruled version
}

// A removal is a version that was taken out, by a person or else by tagtide.
type removal struct {
	version  version
	byPerson bool
	// lapsed says that it has ceased to hold at some time. Since Git does not record that,
	// it may hold again once the policy is widened again, or the Block is back.
	lapsed bool
}

func (p *place) admits(v version) bool { return v <= p.limit }

func (p *place) isBlocked(v version) bool {
	return slices.ContainsFunc(p.blocks, func(b block) bool {
		// A tag that the registry has lost has no digest.
		return b.version == v && (b.stage == "" || b.stage == p.stage) && (!b.byDigest || p.published[v])
	})
}

func (p *place) holds(r removal) bool {
	return p.admits(r.version) && (r.byPerson || p.isBlocked(r.version))
}

// write notes a new value.
func (p *place) write(v version, byPerson bool) {
	if v == p.value {
		return
	}
	p.overruled = none
	if byPerson && v > p.value && p.loweredFrom[v] {
		p.overruled = p.value
	}
	p.loweredFrom[p.value] = !byPerson && v < p.value
	switch {
	case byPerson:
		p.removals = slices.DeleteFunc(p.removals, func(r removal) bool { return r.version <= v })
	case v > p.value:
		p.removals = nil
	}
	if v < p.value {
		p.removals = append(p.removals, removal{version: p.value, byPerson: byPerson})
	}
	p.earlier = append(p.earlier, p.value)
	p.value = v
}

// allowed returns the values that a run may leave.
func (p *place) allowed() []version {
	for i, r := range p.removals {
		p.removals[i].lapsed = r.lapsed || !p.holds(r)
	}
	possible := slices.DeleteFunc(slices.Clone(p.removals), func(r removal) bool { return !p.holds(r) })
	certain := slices.DeleteFunc(slices.Clone(possible), func(r removal) bool { return r.lapsed })
	return []version{p.next(possible), p.next(certain)}
}

// best returns the highest version that is listed, admitted, not blocked and wanted.
func (p *place) best(wanted func(version) bool) version {
	for v := p.newest; v >= 0; v-- {
		if p.published[v] && !p.omitted[v] && p.admits(v) && !p.isBlocked(v) && wanted(v) {
			return v
		}
	}
	return none
}

func (p *place) next(holding []removal) version {
	if p.isBlocked(p.value) {
		return p.offBlock(holding)
	}
	best := p.best(func(version) bool { return true })
	isHeld := slices.ContainsFunc(holding, func(r removal) bool { return best <= r.version })
	isPutBack := p.overruled != none && p.admits(p.overruled)
	mayGoDown := !p.admits(p.value) && !isPutBack
	if best == none || isHeld || best < p.value && !mayGoDown {
		return p.value
	}
	return best
}

// offBlock goes to a better version if nothing holds that, else to the one before, else to the best below.
func (p *place) offBlock(holding []removal) version {
	isFree := func(v version) bool {
		return !slices.ContainsFunc(holding, func(r removal) bool {
			return r.byPerson && (v == r.version || v > p.value && v < r.version)
		})
	}
	if better := p.best(func(v version) bool { return v > p.value && isFree(v) }); better != none {
		return better
	}
	for _, v := range slices.Backward(p.earlier) {
		if p.published[v] && p.admits(v) && !p.isBlocked(v) && isFree(v) {
			return v
		}
	}
	if below := p.best(isFree); below != none {
		return below
	}
	return p.value
}

// fault says which promise a run has broken by leaving a value that is not allowed.
func (p *place) fault(got version) string {
	undoes := func(r removal) bool { return r.byPerson && p.holds(r) && got <= r.version }
	switch {
	case p.isBlocked(got):
		return "wrote or left a blocked version"
	case got == p.value:
		return "did not move"
	case got > p.value && slices.ContainsFunc(p.removals, undoes), got < p.value && p.overruled != none:
		return "undid a person"
	case got < p.value && p.admits(p.value) && !p.isBlocked(p.value):
		return "moved down by itself"
	}
	return "moved to the wrong version"
}
