"""Toy folders that are laid out like the downloads of public datasets."""

from tests.support.datasets import save_json, save_picture

SCREENSHOT = (54, 120)


def amex_download(root, episodes):
    """Each episode taps inside a box at the top left, and ends."""
    for episode in range(episodes):
        stem, steps = f"2024_3_18_17_19_{episode:04}", []
        for number, (action, point) in enumerate([("TAP", [400, 500]), ("TASK_COMPLETE", [0, 0])], start=1):
            name = f"{stem}-{number}"
            save_picture(root / f"screenshot/{name}.png", SCREENSHOT)
            save_json(root / f"element_anno/{name}.json", {"clickable_elements": [{"bbox": [0, 0, 1000, 1200]}]})
            step = {"step_id": number, "action": action, "touch_coord": point, "lift_coord": point, "type_text": ""}
            steps.append(step | {"device_dim": [1080, 2400], "image_path": f"{name}.png"})
        record = {"episode_id": f"{episode:04}", "instruction": f"Open app {episode}", "steps": steps}
        save_json(root / f"instruction_anno/{stem}.json", record)
    return root


def screenspot_download(root):
    for platform in ("mobile", "web"):
        save_picture(root / f"screenspot_imgs/{platform}.png", SCREENSHOT)
        target = {"img_filename": f"{platform}.png", "instruction": "close", "bbox": [30, 60, 10, 20]}
        save_json(root / f"screenspot_{platform}.json", [target | {"data_type": "icon", "data_source": platform}])
    return root
