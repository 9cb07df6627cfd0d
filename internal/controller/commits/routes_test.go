package commits

import (
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
)

func TestATenantIsToldOfNoOtherTenantsPolicy(t *testing.T) {
	policy := func(namespace, name string) objects.Key {
		return objects.Key{Kind: objects.ImagePolicy, Namespace: namespace, Name: name}
	}
	routes := NewRoutes([]objects.Entry{{Key: policy("bank", "ledger")}, {Key: policy("shop", "web")}}, false)
	for _, slip := range []objects.Key{policy("shop", "ledger"), policy("ledger", "tag"), policy("bank", "ledgr")} {
		for tenant, told := range map[string]bool{"": true, "bank": true, "shop": false} {
			if why, _ := routes.deadTo(tenant, "app.yaml", slip); strings.Contains(why.Fix, "bank:ledger") != told {
				t.Errorf("tenant %q, %s: the fix is %q", tenant, slip, why.Fix)
			}
		}
	}
}
