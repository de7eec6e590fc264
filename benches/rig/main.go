// Rig is the part of the benchmark that must be fast: the app, and the programs that feed it.
package main

import (
	"log"
	"os"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func([]string){
		"serve": serve, "load": load, "print": printDocuments, "post": post, "relay": relay, "read": read,
	}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: rig serve|load|print|post|relay|read [OPTION...]")
	}
	commands[os.Args[1]](os.Args[2:])
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
