//! What a scheduler's or launcher's variables say about the process that they started.
//!
//! `get` looks a variable up, so that nothing here touches the real environment.

use std::path::Path;

/// Slurm numbers its batch, extern and interactive steps from here up. They hold a shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The process's rank in its job.
pub fn rank(get: impl Fn(&str) -> Option<String>) -> Option<u32> {
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"].iter().find_map(|name| get(name)?.trim().parse().ok())
}

/// A name that every rank of one job step arrives at, and that other steps do not where the
/// launcher gives the means. `None` outside a launcher, and in a job's own script or shell.
pub fn launcher_run(get: impl Fn(&str) -> Option<String>) -> Option<String> {
    let get = |name: &str| Some(get(name)?.trim().to_owned()).filter(|value| !value.is_empty());
    // Open MPI comes first: inside a Slurm job it starts a step only for the other nodes.
    // torchrun comes last: under another launcher it is one node's share of that launcher's job.
    let step = open_mpi(&get).or_else(|| slurm(&get)).or_else(|| pmi(&get)).or_else(|| torchrun(&get))?;
    Some(step + &restart(get("TORCHELASTIC_RESTART_COUNT"), "restart"))
}

type Get<'a> = &'a dyn Fn(&str) -> Option<String>;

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
    let requeue = restart(get("SLURM_RESTART_COUNT"), "requeue");
    Some(format!("slurm-{job}.{step}{requeue}"))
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

fn restart(count: Option<String>, word: &str) -> String {
    count.filter(|count| count != "0").map(|count| format!("-{word}{count}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(text: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let mut pairs = text.split_whitespace().filter_map(|p| p.split_once('='));
            Some(pairs.find(|(key, _)| *key == name)?.1.to_owned())
        }
    }

    #[test]
    fn the_first_rank_that_is_a_number_wins() {
        assert_eq!(rank(environment("SLURM_PROCID=1 RANK=9")), Some(9));
        assert_eq!(rank(environment("RANK=-1 PMI_RANK=3")), Some(3));
        assert_eq!(rank(environment("LOCAL_RANK=3")), None);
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
            assert_eq!(launcher_run(environment(variables)), None, "{variables}");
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
            let found = launcher_run(environment(variables));
            assert_eq!(found.as_deref(), Some(run), "{variables}");
        }
    }
}
