package forge_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tagtide/tagtide/automation/forge"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"number": 7, "title": "Update api to 1.5.0", "html_url": "https://github.example/shop/fleet/pull/7"}`)
	}))
	defer server.Close()

	client, err := forge.New(forge.Options{
		Provider: forge.GitHub,
		GitURL:   "ssh://git@github.example/shop/fleet.git",
		Address:  server.URL,
		Token:    func(context.Context) (string, error) { return "token", nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	pr, err := client.Create(context.Background(), forge.Proposal{Head: "bump-api", Base: "main", Title: "Update api to 1.5.0"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pr.URL)
	// Output: https://github.example/shop/fleet/pull/7
}
