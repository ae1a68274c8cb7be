/* Runs in the guest: the node's interface, as any program may use it. */

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "virtio_accel.h"

#define NODE "/dev/virtio-accel0"
#define MIB (1 << 20)
#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), exit(1)))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

enum { INFO = 1, CONTEXT = 0x100, ALLOCATE = 0x200, WRITE = 0x202, READ = 0x203, STALE = 11 };

static struct {
	struct va_exchange call;
	uint64_t words[MIB / 8];
} frame;

static void prepare(uint64_t opcode, uint64_t payload_bytes, uint32_t response_bytes)
{
	frame.call = (struct va_exchange){ 16 + payload_bytes, response_bytes, 60000, 0, { 0 } };
	frame.words[0] = opcode | payload_bytes << 32;
	frame.words[1] = 7;
}

/* Sends a command whose payload starts with five words, and gives its status. */
static int send(int node, uint64_t opcode, uint64_t bytes, const uint64_t first[5])
{
	prepare(opcode, bytes, MIB);
	memcpy(&frame.words[2], first, opcode == WRITE ? 24 : 40);
	CHECK(ioctl(node, VA_EXCHANGE, &frame) == 0 && frame.words[1] == 7);
	return frame.words[0] & 0xffff;
}

static void wrong_calls_send_nothing(int node)
{
	const struct va_exchange wrong[] = {
		{ 15, 92, 1000, 0, { 0 } },      { MIB + 1, 92, 1000, 0, { 0 } },
		{ 16, 15, 1000, 0, { 0 } },      { 16, MIB + 1, 1000, 0, { 0 } },
		{ 16, 92, 0, 0, { 0 } },         { 16, 92, 60001, 0, { 0 } },
		{ 16, 92, 1000, 1, { 0 } },      { 16, 92, 1000, 0, { 0, 0, 0, 1 } },
	};

	for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
		frame.call = wrong[i];
		FAILS(ioctl(node, VA_EXCHANGE, &frame), EINVAL);
	}
	FAILS(ioctl(node, VA_EXCHANGE, NULL), EFAULT);
	FAILS(ioctl(node, VA_INFO, NULL), EFAULT);
	FAILS(ioctl(node, _IO(0xb7, 2)), ENOTTY);
	CHECK(send(node, INFO, 0, (uint64_t[5]){ 0 }) == 0 && frame.call.response_bytes == 92);
}

/* Gives the ID of the buffer. */
static uint64_t whole_frames_go_both_ways(int node)
{
	const uint64_t bytes = MIB - 40;
	uint64_t buffer;

	CHECK(send(node, CONTEXT, 8, (uint64_t[5]){ 0 }) == 0);
	CHECK(send(node, ALLOCATE, 40, (uint64_t[5]){ frame.words[2], bytes, 1, 3, 3 }) == 0);
	buffer = frame.words[2];
	for (uint64_t i = 0; i < bytes / 8; i++)
		frame.words[5 + i] = i * i;
	CHECK(send(node, WRITE, 24 + bytes, (uint64_t[5]){ buffer, 0, bytes }) == 0);
	CHECK(send(node, READ, 24, (uint64_t[5]){ buffer, 0, bytes }) == 0);
	for (uint64_t i = 0; i < bytes / 8; i++)
		CHECK(frame.words[2 + i] == i * i);
	return buffer;
}

int main(void)
{
	int node = open(NODE, O_RDWR);
	struct va_info info;
	uint64_t buffer;
	void *read_only;

	CHECK(node >= 0 && ioctl(node, VA_INFO, &info) == 0);
	CHECK(!memcmp(&info, &(struct va_info){ 1, MIB, MIB, 1, 0, { 0 } }, sizeof(info)));
	FAILS(open(NODE, O_RDWR), EBUSY);
	wrong_calls_send_nothing(node);
	buffer = whole_frames_go_both_ways(node);

	CHECK(close(node) == 0 && (node = open(NODE, O_RDWR)) >= 0);
	CHECK(send(node, READ, 24, (uint64_t[5]){ buffer, 0, 8 }) == STALE);

	/* A chain with no room for its response comes back unused. */
	prepare(INFO, 0, 16);
	FAILS(ioctl(node, VA_EXCHANGE, &frame), EPROTO);
	FAILS(ioctl(node, VA_INFO, &info), ENODEV);
	CHECK(close(node) == 0 && (node = open(NODE, O_RDWR)) >= 0);

	read_only = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	prepare(INFO, 0, 92);
	CHECK(read_only != MAP_FAILED && !mprotect(memcpy(read_only, &frame, 48), 4096, PROT_READ));
	FAILS(ioctl(node, VA_EXCHANGE, read_only), EFAULT);
	FAILS(ioctl(node, VA_INFO, &info), ENODEV);
	return 0;
}
