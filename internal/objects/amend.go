//go:build ignore

// Amend finishes the CRDs that controller-gen wrote: it adds what the imported
// types lack, and drops the kind that is not read.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
)

const policyChangeDelay = `              policyChangeDelay:
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
`

// eventSources are the kinds that an Alert may name besides Flux's: our own,
// and those that Flux Operator adds.
const eventSources = `                      - ChartPolicy
                      - ImageGate
                      - PullRequestTemplate
                      - FluxInstance
                      - ResourceSet
                      - ResourceSetInputProvider
`

const automations = "crds/image.toolkit.fluxcd.io_imageupdateautomations.yaml"

func main() {
	if err := errors.Join(
		insert(automations, policyChangeDelay, "              policySelector:\n"),
		// Flux refuses a refspec with "+", as it would force. No push of ours drops another's commit.
		insert(automations, `\+?`, "[^+:]\n"),
		insert("crds/notification.toolkit.fluxcd.io_alerts.yaml",
			eventSources, "                      - ExternalArtifact\n"),
		os.Remove("crds/source.toolkit.fluxcd.io_externalartifacts.yaml"),
	); err != nil {
		log.Fatal(err)
	}
}

func insert(file, text, before string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return os.WriteFile(file, bytes.Replace(data, []byte(before), []byte(text+before), 1), 0o644)
}
