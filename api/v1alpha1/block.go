package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BlockSpec names versions of one image or chart. Any of tag, range and digest that matches blocks a version.
//
// +kubebuilder:validation:XValidation:rule="has(self.image) != has(self.chart)",message="a Block needs either image or chart"
// +kubebuilder:validation:XValidation:rule="has(self.tag) || has(self.range) || has(self.digest)",message="a Block needs a tag, a range or a digest"
type BlockSpec struct {
	// Image is a repository, with no tag.
	// +kubebuilder:validation:MinLength=1
	// +optional
	Image string `json:"image,omitempty"`

	// +optional
	Chart *BlockedChart `json:"chart,omitempty"`

	// Tag is a tag, or a chart's version.
	// +kubebuilder:validation:MinLength=1
	// +optional
	Tag string `json:"tag,omitempty"`

	// Range is a semver range.
	// +kubebuilder:validation:MinLength=1
	// +optional
	Range string `json:"range,omitempty"`

	// Digest blocks that content under every tag.
	// +kubebuilder:validation:Pattern="^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$"
	// +optional
	Digest string `json:"digest,omitempty"`

	// Paths are folders or doublestar patterns, from the repository's root. Left out, the Block holds everywhere.
	// +optional
	Paths []string `json:"paths,omitempty"`

	// Reason is shown wherever the Block holds something.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// BlockedChart names a chart.
type BlockedChart struct {
	// Repository is the URL of its HelmRepository.
	// +kubebuilder:validation:MinLength=1
	// +required
	Repository string `json:"repository"`

	// +kubebuilder:validation:MinLength=1
	// +required
	Name string `json:"name"`
}

// Block names versions that the policies of its namespace never choose, and that Git moves off.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=all;tagtide
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.spec.reason`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/substitute=disabled"
type Block struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec BlockSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status CommonStatus `json:"status,omitempty"`
}

// BlockList is a list of Block objects.
//
// +kubebuilder:object:root=true
type BlockList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Block `json:"items"`
}
