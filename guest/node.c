// SPDX-License-Identifier: MIT
/* /dev/virtio-accelN. One open file at a time has the whole device. */

#include <linux/fs.h>
#include <linux/idr.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "xdna_guest.h"

#define MAX_TIMEOUT_MS 60000
/* A reset waits for a running job, which the host's driver ends within seconds. */
#define RELEASE_TIMEOUT_MS 10000

static DEFINE_IDA(numbers);

static void free_frame(struct accel *accel, struct frame *frame)
{
	u32 i;

	for (i = 0; frame->pieces && i < accel->piece_count; i++)
		kfree(frame->pieces[i]);
	kfree(frame->pieces);
	kfree(frame->list);
	*frame = (struct frame){};
}

/* Zeroed for each open, so a device that misstates a length shows nobody else's bytes. */
static int allocate_frame(struct accel *accel, struct frame *frame)
{
	u32 i;

	frame->pieces = kcalloc(accel->piece_count, sizeof(*frame->pieces), GFP_KERNEL_ACCOUNT);
	frame->list = kcalloc(accel->piece_count, sizeof(*frame->list), GFP_KERNEL_ACCOUNT);
	if (!frame->pieces || !frame->list)
		return -ENOMEM;
	for (i = 0; i < accel->piece_count; i++) {
		frame->pieces[i] = kzalloc(accel->piece_bytes, GFP_KERNEL_ACCOUNT);
		if (!frame->pieces[i])
			return -ENOMEM;
	}
	return 0;
}

static void free_frames(struct accel *accel)
{
	free_frame(accel, &accel->request);
	free_frame(accel, &accel->response);
}

static void destroy(struct kref *references)
{
	kfree(container_of(references, struct accel, references));
}

static int begin(struct accel *accel)
{
	int error;

	if (!accel->device)
		return -ENODEV;
	if (accel->is_open)
		return -EBUSY;
	error = allocate_frame(accel, &accel->request) ?: allocate_frame(accel, &accel->response);
	if (!error && !accel->queue)
		error = queue_restart(accel);
	if (error)
		free_frames(accel);
	accel->is_open = !error;
	return error;
}

static int node_open(struct inode *inode, struct file *file)
{
	struct accel *accel = container_of(file->private_data, struct accel, node);
	int error;

	/* The caller holds the lock of all misc devices, so this must not wait for an exchange. */
	if (READ_ONCE(accel->is_open))
		return -EBUSY;
	if (mutex_lock_killable(&accel->lock))
		return -EINTR;
	error = begin(accel);
	mutex_unlock(&accel->lock);
	if (error)
		return error;
	kref_get(&accel->references);
	file->private_data = accel;
	return nonseekable_open(inode, file);
}

/*
 * Has the host release all that the file made. Some VMMs tell it of a reset only by starting the
 * ring afresh, which it sees at the next command. So one is sent: GET_DEVICE_INFO, with ID 1.
 */
static void release_objects(struct accel *accel)
{
	static const u8 request[HEADER_BYTES] = { [0] = 1, [8] = 1 };
	struct va_exchange exchange = {
		.request_bytes = sizeof(request),
		.response_bytes = 92,
		.timeout_ms = RELEASE_TIMEOUT_MS,
	};
	int error;

	memcpy(accel->request.pieces[0], request, sizeof(request));
	error = queue_restart(accel) ?: queue_exchange(accel, &exchange, false);
	if (error)
		dev_warn(&accel->device->dev, "the host does not answer after a reset: error %d\n", error);
}

static int node_release(struct inode *inode, struct file *file)
{
	struct accel *accel = file->private_data;

	mutex_lock(&accel->lock);
	if (accel->device)
		release_objects(accel);
	free_frames(accel);
	WRITE_ONCE(accel->is_open, false);
	mutex_unlock(&accel->lock);
	kref_put(&accel->references, destroy);
	return 0;
}

static int copy_frame(struct accel *accel, struct frame *frame, u8 __user *user, u32 bytes)
{
	u32 i, size;

	for (i = 0; bytes; i++, user += size, bytes -= size) {
		size = min(accel->piece_bytes, bytes);
		if (frame == &accel->request ? copy_from_user(frame->pieces[i], user, size) :
					       copy_to_user(user, frame->pieces[i], size))
			return -EFAULT;
	}
	return 0;
}

static bool is_within(u32 value, u32 least, u32 most)
{
	return value >= least && value <= most;
}

static int exchange(struct accel *accel, struct va_exchange __user *user)
{
	u8 __user *bytes = (u8 __user *)(user + 1);
	struct va_exchange call;
	int error;

	if (copy_from_user(&call, user, sizeof(call)))
		return -EFAULT;
	if (!is_within(call.request_bytes, HEADER_BYTES, accel->info.max_request_bytes) ||
	    !is_within(call.response_bytes, HEADER_BYTES, accel->info.max_response_bytes) ||
	    !is_within(call.timeout_ms, 1, MAX_TIMEOUT_MS) || call.flags ||
	    memchr_inv(call.reserved, 0, sizeof(call.reserved)))
		return -EINVAL;
	error = copy_frame(accel, &accel->request, bytes, call.request_bytes) ?:
		queue_exchange(accel, &call, true);
	if (error)
		return error;
	if (copy_frame(accel, &accel->response, bytes, call.response_bytes) ||
	    put_user(call.response_bytes, &user->response_bytes)) {
		/* The command has run, and the caller cannot know what it made. */
		queue_stop(accel);
		return -EFAULT;
	}
	return 0;
}

static long node_ioctl(struct file *file, unsigned int number, unsigned long argument)
{
	struct accel *accel = file->private_data;
	void __user *user = (void __user *)argument;
	int error;

	if (mutex_lock_killable(&accel->lock))
		return -EINTR;
	if (!accel->queue)
		error = -ENODEV;
	else if (number == VA_EXCHANGE)
		error = exchange(accel, user);
	else if (number == VA_INFO)
		error = copy_to_user(user, &accel->info, sizeof(accel->info)) ? -EFAULT : 0;
	else
		error = -ENOTTY;
	mutex_unlock(&accel->lock);
	return error;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = node_open,
	.release = node_release,
	.unlocked_ioctl = node_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/* On success the node owns the memory of `accel`, which an open file may keep past its removal. */
int node_add(struct accel *accel)
{
	int error;

	accel->number = ida_alloc(&numbers, GFP_KERNEL);
	if (accel->number < 0)
		return accel->number;
	snprintf(accel->name, sizeof(accel->name), "virtio-accel%d", accel->number);
	accel->node = (struct miscdevice){
		.minor = MISC_DYNAMIC_MINOR,
		.name = accel->name,
		.fops = &operations,
		.parent = &accel->device->dev,
	};
	kref_init(&accel->references);
	error = misc_register(&accel->node);
	if (error)
		ida_free(&numbers, accel->number);
	return error;
}

void node_remove(struct accel *accel)
{
	WRITE_ONCE(accel->unplugged, true);
	wake_up(&accel->answered);
	misc_deregister(&accel->node);
	ida_free(&numbers, accel->number);

	mutex_lock(&accel->lock);
	queue_stop(accel);
	accel->device = NULL;
	mutex_unlock(&accel->lock);
	kref_put(&accel->references, destroy);
}
