-- Started by `walltime setup`, which will never change it again. Add your site's rules here.
@LOAD@

function slurm_job_submit(job_desc, part_list, submit_uid)
    pcall(walltime, job_desc)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    pcall(walltime, job_desc, job_rec)
    return slurm.SUCCESS
end
