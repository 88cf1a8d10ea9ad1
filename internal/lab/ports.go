package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
)

// A port that is closed to stage a fault has to be free again afterwards. So
// ports come from below the range that the kernel hands to outgoing connections,
// and each process counts up through a block of its own.
const (
	firstPort = 10000
	portCount = 22000
	blockSize = 1000
)

var (
	portsUsed atomic.Int64
	portBlock = sync.OnceValues(claimBlock)
)

// claimBlock holds the block's first port for as long as the process lives.
func claimBlock() (l net.Listener, err error) {
	for _, block := range rand.Perm(portCount / blockSize) {
		if l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+block*blockSize)); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("no free block of loopback ports: %w", err)
}

// Listen listens on a loopback port that nothing else is likely to take if it
// is closed for a while.
func Listen() (net.Listener, error) {
	claim, err := portBlock()
	if err != nil {
		return nil, err
	}
	for range blockSize {
		port := claim.Addr().(*net.TCPAddr).Port + 1 + int(portsUsed.Add(1))%(blockSize-1)
		var l net.Listener
		if l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("no free loopback port: %w", err)
}

// FreeAddr returns the address of such a port, for a server to listen on.
func FreeAddr() (string, error) {
	l, err := Listen()
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
