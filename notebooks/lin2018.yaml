# Tables 1 to 3 and the figures of Lin et al. 2018:
#   carstudy run lin2018 -p boxcars DIR -p web_photos DIR
# The paper's web photos are not published. Collect a folder for each class, as it did, by searching for the class's name.
inputs:
  boxcars: the BoxCars21k folder, as in the paper, or BoxCars116k
  web_photos: a folder of web photos for each class
parameters:
  preset: paper
  data: ${boxcars}
  web: ${web_photos}
  detector: fasterrcnn
  split: published
  seeds: [0]
runs:
  - name: figures-2-3-and-6
    notebook: hallucination
    parameters:
      level: medium
  - name: figure-7
    notebook: parts
    parameters:
      level: medium
  - name: tables-1-and-3
    notebook: cross_domain
    parameters:
      level: medium
  - name: table-2
    notebook: cross_domain
    parameters:
      level: hard
