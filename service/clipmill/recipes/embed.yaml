schema_version: 1

tasks:
  embedding:
    model: embedding
    embed:
      pairs:
        # For SigLIP 2. With one text on each side, the score follows what the clip shows more than what lies over it.
        overlay:
          like:
            - a photo with a username watermark
            - a screenshot with a timestamp
            - a photo with a watermark
            - a photo with subtitles
          unlike:
            - a picture
            - a clean photo
            - a low resolution photo
            - a stock photo
            - a photo with no text
            - a photo of something
            - a video thumbnail
            - a blurry video still
            - img_1234.jpg
