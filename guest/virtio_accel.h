/* SPDX-License-Identifier: MIT */
/*
 * The ioctls of /dev/virtio-accelN. Their numbers and layouts are those of upstream
 * virtio-accel's guest module, so a program works with either.
 */
#ifndef VIRTIO_ACCEL_H
#define VIRTIO_ACCEL_H

#include <linux/ioctl.h>
#include <linux/types.h>

/*
 * Sends one request and waits for its response. The request follows this header, and the
 * response replaces it, so there must be room for the longer of the two. If the call fails
 * once the request is sent, the device is reset, and the file is of no more use.
 */
struct va_exchange {
	__u32 request_bytes;
	__u32 response_bytes; /* the room for it; afterwards, its length */
	__u32 timeout_ms;     /* 1 to 60,000 */
	__u32 flags;          /* 0 */
	__u32 reserved[4];    /* 0 */
};

struct va_info {
	__u32 abi; /* 1 */
	__u32 max_request_bytes;
	__u32 max_response_bytes;
	__u32 protocol_major;
	__u32 protocol_minor;
	__u32 reserved[3];
};

#define VA_EXCHANGE _IOWR(0xb7, 0, struct va_exchange)
#define VA_INFO _IOR(0xb7, 1, struct va_info)

#endif
