description: ScreenSpot-Pro (corners, in pixels).
keys: [img_filename || image, instruction, bbox]
when: platform != 'v2'
records_folder: annotations

id: id
instruction: instruction
image: img_filename || image
image_folders: [images]
size: img_size
frame: pixels
box: {path: bbox, form: xyxy}
groups: {group: group, application: application, platform: platform, ui_type: ui_type}
protocol: screenspot
