package main

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

type tlsConnection struct {
	request
	net.Conn
}

// answer leaves a failed write to the next read, which finds the connection closed.
func (c *tlsConnection) answer(data []byte) { c.Write(data) }

// serveTLS has a goroutine for each connection, as crypto/tls needs.
func serveTLS(a *app) {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: selfSigned(a.certificate)}))
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	var turn sync.Mutex
	go func() {
		for {
			go (&tlsConnection{Conn: must(listener.Accept())}).serve(a, &turn)
		}
	}()
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		turn.Lock()
		a.obey(commands.Text())
		turn.Unlock()
	}
}

func (c *tlsConnection) serve(a *app, turn *sync.Mutex) {
	defer c.Close()
	buffer := make([]byte, 16<<10)
	for {
		n, err := c.Read(buffer)
		if err != nil {
			return
		}
		if c.feed(buffer[:n], &a.appOptions) {
			turn.Lock()
			a.handle(&c.request, c)
			turn.Unlock()
		}
	}
}

func selfSigned(path string) []tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "benchmark"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	check(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644))
	return []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}
}
