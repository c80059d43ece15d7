//! What a scheduler's or launcher's variables say about the process that they started.
//!
//! `get` looks a variable up, so that nothing here touches the real environment.

use std::path::Path;

use crate::event::Process;

/// Slurm numbers its batch, extern and interactive steps from here up. They hold a shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
const RESTART: &str = "-restart";

type Get<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Fills in a process's place in its job: its ranks, the world size, and its run unless it has one.
///
/// The run is a name that every rank of one job step arrives at, and that other steps do not where
/// the launcher gives the means. There is none outside a launcher, or in a job's own script or shell.
pub fn identify(process: &mut Process, get: impl Fn(&str) -> Option<String>) {
    let get: Get = &|name| Some(get(name)?.trim().to_owned()).filter(|value| !value.is_empty());
    process.restart_count = number(get, &["TORCHELASTIC_RESTART_COUNT"]).filter(|&count| count > 0);
    if process.run.is_none() {
        // Open MPI comes first: inside a Slurm job it starts a step only for the other nodes.
        // torchrun comes last: under another launcher it is one node's share of that launcher's job.
        let step = open_mpi(get).or_else(|| slurm(get)).or_else(|| pmi(get)).or_else(|| torchrun(get));
        process.run = step.map(|step| restarted(&step, process.restart_count.unwrap_or(0)));
    }
    place(process, get);
    process.world_size = process.world_size.filter(|&size| process.rank < Some(size));
}

/// The name of a run's workers after `count` restarts.
pub(crate) fn restarted(run: &str, count: u32) -> String {
    if count == 0 { run.to_owned() } else { format!("{run}{RESTART}{count}") }
}

/// A run's name without its count of restarts, and that count.
pub fn split_restart(run: &str) -> (&str, u32) {
    let split = run.rsplit_once(RESTART).and_then(|(name, count)| Some((name, count.parse().ok()?)));
    split.filter(|&(name, count)| restarted(name, count) == run).unwrap_or((run, 0))
}

/// The first of these variables that holds a number.
fn number(get: Get, names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| get(name)?.parse().ok())
}

/// A process that MPI or Slurm started. All that it starts inherit its variables.
struct Task {
    rank: u32,
    /// How many there are.
    count: Option<u32>,
    local_rank: Option<u32>,
    /// Its node is known to have others.
    has_neighbours: bool,
}

impl Task {
    fn of(get: Get) -> Option<Self> {
        let new = |rank, count, local: &[&str], per_node: Option<u32>| {
            let local_rank = number(get, local);
            Some(Self { rank, count, local_rank, has_neighbours: local_rank > Some(0) || per_node > Some(1) })
        };
        if let Some(rank) = number(get, &["OMPI_COMM_WORLD_RANK"]) {
            let (count, per_node) =
                (number(get, &["OMPI_COMM_WORLD_SIZE"]), number(get, &["OMPI_COMM_WORLD_LOCAL_SIZE"]));
            return new(rank, count, &["OMPI_COMM_WORLD_LOCAL_RANK"], per_node);
        }
        if let Some(rank) = number(get, &["PMI_RANK"]) {
            let per_node = number(get, &["MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"]);
            let local = ["MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"];
            return new(rank, number(get, &["PMI_SIZE"]), &local, per_node);
        }
        // A job's own script is task 0 too, and there SLURM_NTASKS is only what the job asked for.
        let count = slurm(get).and_then(|_| number(get, &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]));
        let nodes = number(get, &["SLURM_STEP_NUM_NODES", "SLURM_NNODES"]);
        let per_node = count.zip(nodes).map(|(count, nodes)| count.div_ceil(nodes.max(1)));
        new(number(get, &["SLURM_PROCID"])?, count, &["SLURM_LOCALID"], per_node)
    }
}

fn place(process: &mut Process, get: Get) {
    let (world_size, local_rank) = (number(get, &["WORLD_SIZE"]), number(get, &["LOCAL_RANK"]));
    match (number(get, &["RANK"]), local_rank, Task::of(get)) {
        (Some(rank), _, task) => {
            let task = task.filter(|task| task.rank == rank);
            process.rank = Some(rank);
            process.world_size = world_size.or(task.as_ref().and_then(|task| task.count));
            process.local_rank = local_rank.or(task.and_then(|task| task.local_rank));
        }
        // Where a node has several tasks, LOCAL_RANK is only the user's copy of the launcher's.
        (None, Some(local_rank), task) if task.as_ref().is_none_or(|task| !task.has_neighbours) => {
            place_worker(process, local_rank, task, get);
        }
        (None, _, Some(task)) => {
            (process.rank, process.world_size, process.local_rank) = (Some(task.rank), task.count, task.local_rank);
        }
        (None, _, None) => {}
    }
}

/// One of several workers that a node's task started with no `RANK`, as Lightning does. Where the
/// variables do not say how many a node has, a reader works out its rank from the others'.
fn place_worker(process: &mut Process, local_rank: u32, task: Option<Task>, get: Get) {
    let world_size = number(get, &["WORLD_SIZE"]);
    let node = number(get, &["NODE_RANK", "GROUP_RANK"]).or(task.as_ref().map(|task| task.rank)).unwrap_or(0);
    // Tasks that each call themselves node 0 are jobs of their own.
    let nodes = task.as_ref().filter(|task| task.rank == node).and_then(|task| task.count);
    let share = world_size.zip(nodes).and_then(|(size, nodes)| size.checked_div(nodes));
    let per_node = number(get, &["LOCAL_WORLD_SIZE"]).or(share).filter(|&count| count > local_rank);
    process.rank = match per_node {
        _ if node == 0 => Some(local_rank),
        Some(count) => node.checked_mul(count).and_then(|first| first.checked_add(local_rank)),
        None => task.filter(|task| local_rank == 0 && task.rank == node).map(|task| task.rank),
    };
    process.world_size = world_size.or(per_node.zip(nodes).and_then(|(count, nodes)| count.checked_mul(nodes)));
    (process.node_rank, process.local_rank) = (Some(node), Some(local_rank));
}

fn open_mpi(get: Get) -> Option<String> {
    get("OMPI_COMM_WORLD_RANK")?;
    let job = get("PMIX_NAMESPACE").or_else(|| get("OMPI_MCA_ess_base_jobid"));
    Some(mpi_name(job))
}

fn slurm(get: Get) -> Option<String> {
    let job = get("SLURM_JOB_ID").or_else(|| get("SLURM_JOBID"))?;
    let step = get("SLURM_STEP_ID").or_else(|| get("SLURM_STEPID"))?;
    let step = step.parse().ok().filter(|&n: &u32| n < FIRST_SPECIAL_STEP)?;
    // A step started from the shell of `srun --pty` inherits the port, but has its own task count.
    let is_alone = get("SLURM_STEP_NUM_TASKS").is_none_or(|tasks| tasks == "1");
    if get("SLURM_PTY_PORT").is_some() && is_alone {
        return None;
    }
    let requeue = get("SLURM_RESTART_COUNT").filter(|count| count != "0").map(|count| format!("-requeue{count}"));
    Some(format!("slurm-{job}.{step}{}", requeue.unwrap_or_default()))
}

/// MPICH's Hydra and its relatives, and any other PMIx launcher.
fn pmi(get: Get) -> Option<String> {
    let namespace = get("PMIX_NAMESPACE");
    let is_slurms = get("SLURM_PTY_PORT").is_some() && get("MPI_LOCALNRANKS").is_none();
    if is_slurms || get("PMI_RANK").is_none() && namespace.is_none() {
        return None;
    }
    // Hydra itself names no job. Its ranks still belong together, so the scheduler's job serves.
    let names = ["I_MPI_HYDRA_UUID", "PALS_APID", "PMI_JOBID", "PMI_KVSNAME", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];
    Some(mpi_name(namespace.or_else(|| names.into_iter().find_map(get))))
}

fn mpi_name(job: Option<String>) -> String {
    job.map_or_else(|| "mpi".to_owned(), |job| format!("mpi-{job}"))
}

fn torchrun(get: Get) -> Option<String> {
    let id = get("TORCHELASTIC_RUN_ID")?;
    // The id is often the default, "none", or a constant of the user's script. On one node, the
    // agent's folder `ID_RANDOM/attempt_N/RANK/error.json` tells one start from the next.
    let agent = get("TORCHELASTIC_ERROR_FILE")
        .filter(|_| get("GROUP_WORLD_SIZE").as_deref() == Some("1"))
        .and_then(|file| Some(Path::new(&file).iter().nth_back(3)?.to_str()?.to_owned()))
        .filter(|folder| folder.starts_with(&id));
    let name = match (agent, get("MASTER_ADDR"), get("MASTER_PORT")) {
        (Some(folder), ..) => folder,
        (None, Some(host), Some(port)) if id == "none" => format!("{host}-{port}"),
        _ => id,
    };
    Some(format!("torchrun-{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identified(variables: &str) -> Process {
        let mut process = Process::default();
        identify(&mut process, |name| {
            let mut pairs = variables.split_whitespace().filter_map(|p| p.split_once('='));
            Some(pairs.find(|(key, _)| *key == name)?.1.to_owned())
        });
        process
    }

    #[test]
    fn each_launcher_gives_a_rank_a_local_rank_and_a_world_size() {
        const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2";
        for (variables, expected) in [
            ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=9 LOCAL_RANK=1 WORLD_SIZE=16", [Some(9), Some(1), Some(16)]),
            ("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 RANK=3", [Some(3), Some(1), Some(4)]),
            ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=9", [Some(9), None, None]),
            ("RANK=-1 PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1", [Some(3), Some(1), Some(4)]),
            ("RANK=5 WORLD_SIZE=2", [Some(5), None, None]),
            (
                "SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=2",
                [Some(6), Some(2), Some(8)],
            ),
            // A task a GPU, with LOCAL_RANK copied from Slurm's.
            ("SLURM_PROCID=4 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=0 LOCAL_RANK=0", [Some(4), Some(0), Some(8)]),
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 LOCAL_RANK=1", [Some(5), Some(1), Some(8)]),
            // A task a node, which starts its own workers.
            (
                "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 NODE_RANK=1 LOCAL_RANK=3 WORLD_SIZE=8",
                [Some(7), Some(3), Some(8)],
            ),
            ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", [Some(5), Some(1), Some(8)]),
            ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 LOCAL_RANK=3", [None, Some(3), None]),
            ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 LOCAL_RANK=0", [Some(1), Some(0), None]),
            ("LOCAL_RANK=3 WORLD_SIZE=4", [Some(3), Some(3), Some(4)]),
            ("NODE_RANK=1 LOCAL_RANK=3 WORLD_SIZE=8", [None, Some(3), Some(8)]),
            ("WORLD_SIZE=4", [None, None, None]),
        ] {
            let process = identified(&format!("{variables} {STEP}"));
            assert_eq!([process.rank, process.local_rank, process.world_size], expected, "{variables}");
        }
    }

    #[test]
    fn a_jobs_script_is_not_one_of_the_tasks_that_it_asked_for() {
        let process = identified("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8");
        assert_eq!((process.rank, process.world_size), (Some(0), None));
    }

    #[test]
    fn only_our_own_ending_is_a_count_of_restarts() {
        assert_eq!(split_restart("slurm-7.0-restart12"), ("slurm-7.0", 12));
        for run in ["slurm-7.0", "after-restart", "a-restart0", "a-restart01", "a-restart+1"] {
            assert_eq!(split_restart(run), (run, 0));
        }
    }

    #[test]
    fn a_jobs_script_or_shell_is_no_run() {
        for variables in [
            "RANK=0",
            "SLURM_JOB_ID=7 SLURM_PROCID=0",
            "SLURM_JOB_ID=7 SLURM_STEP_ID=4294967290",
            "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=4000",
            "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PTY_PORT=4000 PMIX_NAMESPACE=slurm.pmix.7.0",
        ] {
            assert_eq!(identified(variables).run, None, "{variables}");
        }
    }

    #[test]
    fn each_launcher_names_its_step() {
        for (variables, run) in [
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=2 PMI_RANK=1", "slurm-7.2"),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000", "slurm-7.1"),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_RESTART_COUNT=2", "slurm-7.0-requeue2"),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 TORCHELASTIC_RUN_ID=a TORCHELASTIC_RESTART_COUNT=1", "slurm-7.0-restart1"),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 OMPI_COMM_WORLD_RANK=4 PMIX_NAMESPACE=prte@1", "mpi-prte@1"),
            ("PMI_RANK=0 I_MPI_HYDRA_UUID=9d26", "mpi-9d26"),
            ("PMI_RANK=0", "mpi"),
            ("TORCHELASTIC_RUN_ID=abc TORCHELASTIC_RESTART_COUNT=0", "torchrun-abc"),
            (
                "TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1 MASTER_PORT=29500 GROUP_WORLD_SIZE=2 \
                 TORCHELASTIC_ERROR_FILE=/tmp/t/none_x1/attempt_0/3/error.json",
                "torchrun-n1-29500",
            ),
            (
                "TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1 MASTER_PORT=29500 GROUP_WORLD_SIZE=1 \
                 TORCHELASTIC_ERROR_FILE=/tmp/t/none_x1/attempt_0/3/error.json",
                "torchrun-none_x1",
            ),
        ] {
            let found = identified(variables).run;
            assert_eq!(found.as_deref(), Some(run), "{variables}");
        }
    }
}
