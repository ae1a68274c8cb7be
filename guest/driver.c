// SPDX-License-Identifier: MIT
/*
 * Finds and binds xdna-accel's devices.
 *
 * The protocol has no virtio ID, so under QEMU the device borrows that of a disk. This driver
 * therefore matches no ID: a probe would write to every real disk before it could decline one.
 * It reads each disk's configuration instead, and takes only those that are accelerators, from
 * virtio_blk if that was first.
 */

#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_ring.h>
#include <linux/workqueue.h>

#include "xdna_guest.h"

/* The most that programs written for upstream's module accept. */
#define MAX_FRAME_BYTES SZ_1M
/* The largest allocation that stays easy to find in a fragmented guest. */
#define MAX_PIECE_BYTES (PAGE_SIZE << PAGE_ALLOC_COSTLY_ORDER)

/* Protocol 1.0's configuration space. */
struct config {
	__le16 major, minor, queues, chain_descriptors;
	__le32 request_bytes, response_bytes;
};

static bool is_frame_limit(__le32 bytes)
{
	return le32_to_cpu(bytes) >= SZ_4K && le32_to_cpu(bytes) <= SZ_16M;
}

/*
 * Only reads. A disk has its capacity in the first 8 bytes, and would need 256 PiB to pass. It
 * may have no more than those, and reading past them is a kernel bug.
 */
static bool is_accelerator(struct virtio_device *device, struct config *config)
{
	u16 descriptors;

	if (device->id.device != VIRTIO_ID_BLOCK || !device->config->get)
		return false;
	virtio_cread_bytes(device, 0, config, 8);
	descriptors = le16_to_cpu(config->chain_descriptors);
	if (le16_to_cpu(config->major) != 1 || le16_to_cpu(config->queues) != 1 ||
	    descriptors < 2 || descriptors > 256)
		return false;
	virtio_cread_bytes(device, 0, config, sizeof(*config));
	return is_frame_limit(config->request_bytes) && is_frame_limit(config->response_bytes);
}

/* The protocol allows only plain split rings. */
static int validate(struct virtio_device *device)
{
	__virtio_clear_bit(device, VIRTIO_RING_F_INDIRECT_DESC);
	__virtio_clear_bit(device, VIRTIO_RING_F_EVENT_IDX);
	__virtio_clear_bit(device, VIRTIO_F_RING_PACKED);
	return __virtio_test_bit(device, VIRTIO_F_VERSION_1) ? 0 : -ENODEV;
}

/* Each direction has half of the longest chain. */
static int size_frames(struct accel *accel, const struct config *config)
{
	u32 chain = min_t(u32, le16_to_cpu(config->chain_descriptors),
			  virtqueue_get_vring_size(accel->queue));
	u32 bytes;

	if (chain < 2)
		return -EINVAL;
	accel->piece_count = rounddown_pow_of_two(chain / 2);
	accel->piece_bytes = min_t(u32, MAX_FRAME_BYTES / accel->piece_count, MAX_PIECE_BYTES);
	bytes = accel->piece_count * accel->piece_bytes;
	accel->info = (struct va_info){
		.abi = 1,
		.max_request_bytes = min(bytes, le32_to_cpu(config->request_bytes)),
		.max_response_bytes = min(bytes, le32_to_cpu(config->response_bytes)),
		.protocol_major = 1,
	};
	return 0;
}

static int probe(struct virtio_device *device)
{
	struct config config;
	struct accel *accel;
	int error;

	if (!is_accelerator(device, &config))
		return -ENODEV;
	accel = kzalloc(sizeof(*accel), GFP_KERNEL);
	if (!accel)
		return -ENOMEM;
	mutex_init(&accel->lock);
	init_waitqueue_head(&accel->answered);
	accel->device = device;
	device->priv = accel;

	error = queue_start(accel) ?: size_frames(accel, &config) ?: node_add(accel);
	if (error) {
		queue_stop(accel);
		kfree(accel);
	}
	return error;
}

static void remove(struct virtio_device *device)
{
	node_remove(device->priv);
}

#ifdef CONFIG_PM_SLEEP
/* Sleep resets the device, which would lose an open file's work. The next open starts it again. */
static int freeze(struct virtio_device *device)
{
	struct accel *accel = device->priv;
	int error = -EBUSY;

	mutex_lock(&accel->lock);
	if (!accel->is_open) {
		queue_stop(accel);
		error = 0;
	}
	mutex_unlock(&accel->lock);
	return error;
}
#endif

static const struct virtio_device_id no_ids[] = { {} };

static struct virtio_driver driver = {
	.driver.name = KBUILD_MODNAME,
	.driver.owner = THIS_MODULE,
	.id_table = no_ids,
	.validate = validate,
	.probe = probe,
	.remove = remove,
#ifdef CONFIG_PM_SLEEP
	.freeze = freeze,
#endif
};

static int claim(struct device *device, void *unused)
{
	struct config config;
	int error;

	/* The transport cannot unmap the configuration meanwhile. */
	device_lock(device->parent);
	if (device_is_registered(device) && device->driver != &driver.driver &&
	    is_accelerator(dev_to_virtio(device), &config)) {
		device_release_driver(device);
		error = device_driver_attach(&driver.driver, device);
		if (error)
			dev_warn(device, "cannot bind the accelerator: error %d\n", error);
	}
	device_unlock(device->parent);
	return 0;
}

static void claim_all(struct work_struct *unused)
{
	bus_for_each_dev(driver.driver.bus, NULL, NULL, claim);
}

static DECLARE_WORK(claiming, claim_all);

/* The bus holds the device's locks here, so the work is left for later. */
static int bus_changed(struct notifier_block *block, unsigned long event, void *device)
{
	if (event == BUS_NOTIFY_ADD_DEVICE || event == BUS_NOTIFY_BOUND_DRIVER)
		queue_work(system_long_wq, &claiming);
	return NOTIFY_DONE;
}

static struct notifier_block watcher = { .notifier_call = bus_changed };

static int __init xdna_guest_init(void)
{
	int error = register_virtio_driver(&driver);

	if (error)
		return error;
	error = bus_register_notifier(driver.driver.bus, &watcher);
	if (error) {
		unregister_virtio_driver(&driver);
		return error;
	}
	/* So the nodes are there when modprobe returns. */
	queue_work(system_long_wq, &claiming);
	flush_work(&claiming);
	return 0;
}

static void __exit xdna_guest_exit(void)
{
	bus_unregister_notifier(driver.driver.bus, &watcher);
	cancel_work_sync(&claiming);
	unregister_virtio_driver(&driver);
}

module_init(xdna_guest_init);
module_exit(xdna_guest_exit);

/* udev loads it wherever there is a virtio disk. */
MODULE_ALIAS("virtio:d00000002v*");
MODULE_DESCRIPTION("Guest driver for xdna-accel's virtio-accel device");
MODULE_LICENSE("Dual MIT/GPL");
