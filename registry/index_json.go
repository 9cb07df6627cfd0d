package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

var jsonStart = regexp.MustCompile(`^\s*\{\s*"`)

// readJSON decodes one listed chart at a time.
func (b *indexBuilder) readJSON(in io.Reader) error {
	dec := json.NewDecoder(in)
	// addErr is a failure to write, which is no fault of the index.
	var addErr error
	readChart := func(name string) error {
		if err := b.begin(name); err != nil {
			return err
		}
		return eachMember(dec, '[', func() error {
			var raw json.RawMessage
			if err := dec.Decode(&raw); err != nil {
				return err
			}
			addErr = b.add(name, raw)
			return addErr
		})
	}

	rest := map[string]json.RawMessage{}
	hadEntries := false
	err := eachKey(dec, func(key string) error {
		if !strings.EqualFold(key, "entries") { // Helm ignores case, as encoding/json does
			var value json.RawMessage
			err := dec.Decode(&value)
			rest[key] = value
			return err
		}
		if hadEntries {
			return errors.New("it has entries twice")
		}
		hadEntries = true
		return eachKey(dec, readChart)
	})
	if addErr != nil {
		return addErr
	}
	if err != nil {
		return invalidIndex(err)
	}
	header, _ := json.Marshal(rest) // its values are valid JSON
	if err := json.Unmarshal(header, &b.header); err != nil {
		return invalidIndex(err)
	}
	return nil
}

// eachKey calls value for each key of an object, to decode what follows it.
func eachKey(dec *json.Decoder, value func(key string) error) error {
	return eachMember(dec, '{', func() error {
		token, err := dec.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // the decoder accepts no other key
		return value(key)
	})
}

// eachMember calls member until the object or array is used up. null is empty.
func eachMember(dec *json.Decoder, open json.Delim, member func() error) error {
	token, err := dec.Token()
	if err != nil || token == nil {
		return err
	}
	if token != open {
		return fmt.Errorf("%v where %v belongs, at byte %d", token, open, dec.InputOffset())
	}
	for dec.More() {
		if err := member(); err != nil {
			return err
		}
	}
	if _, err = dec.Token(); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
