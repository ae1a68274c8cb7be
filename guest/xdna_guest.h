/* SPDX-License-Identifier: MIT */
/* What the module's three files share. */
#ifndef XDNA_GUEST_H
#define XDNA_GUEST_H

#include <linux/kref.h>
#include <linux/miscdevice.h>
#include <linux/mutex.h>
#include <linux/scatterlist.h>
#include <linux/virtio.h>
#include <linux/wait.h>

#include "virtio_accel.h"

/* Every request and every response starts with this many bytes. */
#define HEADER_BYTES 16

/* Memory for one direction of an exchange, in pieces that take a descriptor each. */
struct frame {
	void **pieces;
	struct scatterlist *list;
};

struct accel {
	struct kref references;
	struct miscdevice node;
	char name[24];
	int number;
	struct va_info info;
	u32 piece_bytes, piece_count;

	wait_queue_head_t answered;
	/* Set before the lock is taken, to end a wait that holds it. */
	bool unplugged;

	/* Guards all below. */
	struct mutex lock;
	struct virtio_device *device;
	/* NULL while the device is stopped. */
	struct virtqueue *queue;
	bool is_open;
	struct frame request, response;
};

/* queue.c. The caller holds the lock. */
int queue_start(struct accel *accel);
int queue_restart(struct accel *accel);
void queue_stop(struct accel *accel);
int queue_exchange(struct accel *accel, struct va_exchange *exchange, bool killable);

/* node.c */
int node_add(struct accel *accel);
void node_remove(struct accel *accel);

#endif
