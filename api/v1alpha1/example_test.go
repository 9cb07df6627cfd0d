package v1alpha1_test

import (
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/tagtide/tagtide/api/v1alpha1"
)

func ExampleAddToScheme() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	var gate v1alpha1.ImageGate
	text := "apiVersion: tagtide.io/v1alpha1\nkind: ImageGate\nspec: {minimumAge: 72h}"
	if err := runtime.DecodeInto(serializer.NewCodecFactory(scheme).UniversalDeserializer(), []byte(text), &gate); err != nil {
		log.Fatal(err)
	}
	fmt.Println(gate.Spec.MinimumAge.Duration)
	// Output: 72h0m0s
}
