# In the checkout: conda env create -f environment.yml && conda activate fmpose
name: fmpose
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:  # the package and everything that pyproject.toml lists, at the versions that `make` installs
      - --constraint constraints.txt
      - --editable .[all,test]
