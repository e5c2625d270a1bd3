"""What a user may give as a source, and call the sides of its split."""

LAYOUTS = """A source is one of:
  a folder per class     FOLDER/<class>/*.jpg, or nested: FOLDER/<make>/<model>/*.jpg
  the same, split        FOLDER/{train,val,test}/<class>/*.jpg
  a CSV file             with the columns path and class, and optionally domain, track, camera, box, split
  a public data set      CompCars, BoxCars or Stanford Cars as unpacked, or hf:owner/name
  the built-in set       rendered"""

SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
