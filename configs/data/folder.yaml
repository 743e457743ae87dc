format: folder
