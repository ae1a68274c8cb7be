// SPDX-License-Identifier: MIT
/* The command queue: one chain at a time, and an interrupt for its end. */

#include <linux/virtio_config.h>

#include "xdna_guest.h"

static void interrupted(struct virtqueue *queue)
{
	struct accel *accel = queue->vdev->priv;

	wake_up(&accel->answered);
}

/* Starts a device whose features are agreed. */
int queue_start(struct accel *accel)
{
	struct virtqueue *queue = virtio_find_single_vq(accel->device, interrupted, "commands");

	if (IS_ERR(queue))
		return PTR_ERR(queue);
	accel->queue = queue;
	virtio_device_ready(accel->device);
	return 0;
}

/* After this the device touches none of our memory. */
void queue_stop(struct accel *accel)
{
	virtio_reset_device(accel->device);
	if (!accel->queue)
		return;
	virtqueue_detach_unused_buf(accel->queue);
	accel->device->config->del_vqs(accel->device);
	accel->queue = NULL;
}

/* The steps of Virtio 1.3, section 3.1.1, which the virtio core takes only before a probe. */
int queue_restart(struct accel *accel)
{
	struct virtio_device *device = accel->device;
	int error;

	queue_stop(accel);
	virtio_add_status(device, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	virtio_add_status(device, VIRTIO_CONFIG_S_DRIVER);
	error = device->config->finalize_features(device);
	if (error)
		return error;
	virtio_add_status(device, VIRTIO_CONFIG_S_FEATURES_OK);
	if (!(device->config->get_status(device) & VIRTIO_CONFIG_S_FEATURES_OK))
		return -ENODEV;
	return queue_start(accel);
}

static struct scatterlist *describe(struct accel *accel, struct frame *frame, u32 bytes)
{
	u32 size = accel->piece_bytes, count = DIV_ROUND_UP(bytes, size), i;

	sg_init_table(frame->list, count);
	for (i = 0; i < count; i++)
		sg_set_buf(&frame->list[i], frame->pieces[i], min(size, bytes - i * size));
	return frame->list;
}

static bool has_ended(struct accel *accel, void **token, unsigned int *used)
{
	if (!*token)
		*token = virtqueue_get_buf(accel->queue, used);
	return *token || READ_ONCE(accel->unplugged);
}

/*
 * Sends the request frame, and leaves the response's length in the exchange. Only a fatal signal
 * ends the wait, since a caller that tried again after another would repeat the command.
 */
int queue_exchange(struct accel *accel, struct va_exchange *exchange, bool killable)
{
	struct scatterlist *lists[] = {
		describe(accel, &accel->request, exchange->request_bytes),
		describe(accel, &accel->response, exchange->response_bytes),
	};
	long left = msecs_to_jiffies(exchange->timeout_ms);
	unsigned int used = 0;
	void *token = NULL;
	int error;

	error = virtqueue_add_sgs(accel->queue, lists, 1, 1, accel, GFP_KERNEL);
	if (error)
		return error;
	if (!virtqueue_kick(accel->queue))
		left = -EIO;
	else if (killable)
		left = wait_event_killable_timeout(accel->answered, has_ended(accel, &token, &used), left);
	else
		left = wait_event_timeout(accel->answered, has_ended(accel, &token, &used), left);

	if (token && used >= HEADER_BYTES && used <= exchange->response_bytes) {
		exchange->response_bytes = used;
		return 0;
	}
	queue_stop(accel);
	if (token)
		return -EPROTO;
	if (left > 0)
		return -ENODEV;
	return left ?: -ETIMEDOUT;
}
