format: ucf101
flip: true
