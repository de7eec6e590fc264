package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"unsafe"
)

// The same number on every architecture. Unlike epoll_wait, it times to the nanosecond.
const sysEpollPwait2 = 441

type connection struct {
	request
	fd     int
	closed bool
}

// answer leaves a failed write to the next read, which finds the connection closed.
func (c *connection) answer(data []byte) {
	if !c.closed {
		transfer(syscall.SYS_SENDTO, c.fd, data, syscall.MSG_NOSIGNAL)
	}
}

// transfer goes past Go's scheduler, which has no other goroutine to run.
func transfer(call uintptr, fd int, data []byte, flags uintptr) (int, syscall.Errno) {
	n, _, err := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
	return int(n), err
}

// servePlain is one epoll loop that spends two system calls on a request: the app shares its core with Kafka,
// and must stay cheaper than the fastest contender.
func servePlain(a *app) {
	poller, listener := must(syscall.EpollCreate1(0)), listen(a.socket)
	watch := func(fd int) {
		check(syscall.EpollCtl(poller, syscall.EPOLL_CTL_ADD, fd, &syscall.EpollEvent{Events: syscall.EPOLLIN, Fd: int32(fd)}))
	}
	watch(syscall.Stdin)
	watch(listener)
	connections, events, buffer := map[int]*connection{}, make([]syscall.EpollEvent, 256), make([]byte, 256<<10)
	for {
		timeout := syscall.NsecToTimespec(int64(a.finishDue()))
		ready, _, err := syscall.RawSyscall6(sysEpollPwait2, uintptr(poller), uintptr(unsafe.Pointer(&events[0])),
			uintptr(len(events)), uintptr(unsafe.Pointer(&timeout)), 0, 0)
		if err == syscall.EINTR {
			continue
		} else if err != 0 {
			check(err)
		}
		for _, event := range events[:ready] {
			switch fd := int(event.Fd); fd {
			case syscall.Stdin:
				n, _ := os.Stdin.Read(buffer)
				if n == 0 {
					return
				}
				a.obey(strings.TrimSpace(string(buffer[:n])))
			case listener:
				accepted, _, err := syscall.Accept(listener)
				check(err)
				connections[accepted] = &connection{fd: accepted}
				watch(accepted)
			default:
				connections[fd].read(a, buffer)
			}
		}
	}
}

func (c *connection) read(a *app, buffer []byte) {
	flags := uintptr(syscall.MSG_DONTWAIT)
	// Of a single message only the start matters, and TCP can discard the rest without copying it.
	if !a.batches && !a.echo && a.socket == "" {
		if c.inBody && len(c.marks) > 0 {
			flags |= syscall.MSG_TRUNC
		} else {
			buffer = buffer[:8<<10]
		}
	}
	n, err := transfer(syscall.SYS_RECVFROM, c.fd, buffer, flags)
	switch {
	case err == syscall.EAGAIN || err == syscall.EINTR:
	case n <= 0:
		c.closed = true
		check(syscall.Close(c.fd))
	case c.feed(buffer[:n], &a.appOptions):
		a.handle(&c.request, c)
	}
}

// listen prints the port, which is 0 for a Unix socket.
func listen(socket string) int {
	family, address := syscall.AF_INET, syscall.Sockaddr(&syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	if socket != "" {
		family, address = syscall.AF_UNIX, &syscall.SockaddrUnix{Name: socket}
	}
	fd, port := must(syscall.Socket(family, syscall.SOCK_STREAM, 0)), 0
	check(syscall.Bind(fd, address))
	check(syscall.Listen(fd, 4096))
	if bound, ok := must(syscall.Getsockname(fd)).(*syscall.SockaddrInet4); ok {
		check(syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1))
		port = bound.Port
	}
	fmt.Println(port)
	return fd
}
