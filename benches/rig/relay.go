package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// A parcel is bytes on their way, with the time at which they arrive.
type parcel struct {
	data []byte
	due  time.Time
}

// relay stands between clients and a broker, on loopback. It delays the broker's bytes, and prints how many there have
// been for each line of standard input. It ends with that input.
func relay(arguments []string) {
	flags := flag.NewFlagSet("relay", flag.ExitOnError)
	port := flags.Int("port", 0, "the port to listen on")
	brokerPort := flags.Int("broker-port", 0, "the broker's port")
	delay := flags.Duration("delay", 0, "the round trip")
	check(flags.Parse(arguments))
	listener := must(net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port)))
	var total atomic.Int64
	go func() {
		for {
			client, broker := must(listener.Accept()), must(net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", *brokerPort)))
			go func() {
				_, _ = io.Copy(broker, client)
				_ = broker.Close()
			}()
			go copyLate(client, broker, *delay, &total)
		}
	}()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(total.Load())
	}
}

// copyLate goes on reading while earlier bytes wait, as a long wire does.
func copyLate(to, from net.Conn, delay time.Duration, total *atomic.Int64) {
	wire, spare := make(chan parcel, 4096), make(chan []byte, 4096)
	go func() {
		for p := range wire {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
			select {
			case spare <- p.data[:cap(p.data)]:
			default:
			}
		}
		_ = to.Close()
	}()
	defer close(wire)
	for {
		var buffer []byte
		select {
		case buffer = <-spare:
		default:
			buffer = make([]byte, 256<<10)
		}
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		total.Add(int64(n))
		wire <- parcel{buffer[:n], time.Now().Add(delay)}
	}
}
