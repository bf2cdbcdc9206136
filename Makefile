# Each target makes the virtual environment that it needs. PYTHON is 3.11, 3.12 or 3.13.
PYTHON ?= python3
NETWORKS ?= $(if $(IHH_ER_DATA),$(IHH_ER_DATA)/networks)

.PHONY: demo lab test lint bench notebooks test-studies test-lowest test-install

# The ER model on its own file; a question about a file of mixed columns; and then a generated export
# of linked tables, with its stand-in and the report on that.
demo: .venv/installed
	mkdir -p out/export
	.venv/bin/ihh-er fit data/er_visits.csv -o out/model.json
	.venv/bin/ihh-er query out/model.json Hospitalized --given Day-of-Week=Sat,Sun
	.venv/bin/ihh-er release data/er_visits.csv --epsilon 1 -o out/shareable.json > out/shareable.txt
	.venv/bin/python -c "import ihh_er; ihh_er.example_export().to_csv('out/visits.csv', index=False)"
	.venv/bin/ihh-er learn out/visits.csv -o out/learned.json
	.venv/bin/ihh-er query out/learned.json Admitted --by Acuity --given 'Age>=65' --data out/visits.csv
	.venv/bin/python -c "import ihh_er; [rows.to_csv(f'out/export/{name}.csv', index=False) for name, rows in ihh_er.example_tables().items()]"
	.venv/bin/ihh-er synthesize out/export -o out/stand_in --model out/export.json --report out/report.html

# Jupyter refuses to start as root unless told, and in a container root is the usual user.
lab: .venv-lab/installed
	.venv-lab/bin/jupyter lab --allow-root --notebook-dir . notebooks/01_joint_distributions.ipynb

test: .venv-test/installed
	OMP_NUM_THREADS=1 .venv-test/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not study"

# The long tests: coverage over hundreds of files, agreement with NUTS, privacy audits and notebooks.
test-studies: .venv-test/installed
	OMP_NUM_THREADS=1 .venv-test/bin/pytest -q -n auto --maxprocesses 4 -m study

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

# NETWORKS is a folder of BIF files, TABLES one of real tables, and EXPORTS and LAYOUTS of real exports.
# Without them, generated ones stand in.
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(NETWORKS) $(if $(TABLES),--tables $(TABLES)) $(if $(EXPORTS),--exports $(EXPORTS)) $(if $(LAYOUTS),--layouts $(LAYOUTS))

# Runs the notebooks again and saves their outputs.
notebooks: .venv-test/installed
	.venv-test/bin/python .ci/notebooks.py

# `make test`, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv-test/installed
	.venv-test/bin/uv venv -q --clear --python .venv-test/bin/python .venv-lowest
	.venv-test/bin/uv pip install -q --python .venv-lowest --resolution lowest-direct --compile-bytecode -e ".[test]"
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not study"

# A wheel and a git URL of the last commit, each installed and run outside the checkout.
test-install: .venv-test/installed
	UV="$(CURDIR)/.venv-test/bin/uv" bash .ci/installs $(PYTHON)

.venv/installed: EXTRAS = privacy
.venv-test/installed: EXTRAS = test,dev
.venv-lab/installed: EXTRAS = lab
.venv-bench/installed: EXTRAS = bench
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install -q -e ".[$(EXTRAS)]"
	touch $@
