package reason_test

import (
	"fmt"

	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/reason"
)

// The errors of tagtide's packages carry a reason. Match on its code, not on its text.
func ExampleOf() {
	_, err := policy.New(policy.Rule{Range: "one"})
	if why, ok := reason.Of(fmt.Errorf("policy apps/web: %w", err)); ok {
		fmt.Println(why.Code)
	}
	// Output: InvalidRule
}
