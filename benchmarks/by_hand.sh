#!/bin/sh -e
# by_hand.sh IMAGE CHECKOUT SCRIPT...: the least that a person would write to test an image on EC2, step by step.
image=$1 checkout=$2
shift 2
ssh-keygen -q -t ed25519 -N '' -f key
aws ec2 import-key-pair --key-name by-hand --public-key-material fileb://key.pub >/dev/null
group=$(aws ec2 create-security-group --group-name by-hand --description by-hand --query GroupId --output text)
aws ec2 authorize-security-group-ingress --group-id "$group" --protocol tcp --port 22 --cidr "$DLMATRIX_SSH_CIDR" >/dev/null
parameter=/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id
ami=$(aws ssm get-parameter --name $parameter --query Parameter.Value --output text)
aws ecr get-login-password >password

id=$(aws ec2 run-instances --image-id "$ami" --instance-type m6i.large --key-name by-hand --security-group-ids "$group" \
    --query 'Instances[0].InstanceId' --output text)
address=$(aws ec2 describe-instances --instance-ids "$id" --query 'Reservations[0].Instances[0].PublicIpAddress' --output text)
there() {
    ssh -q -i key -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oControlMaster=auto -oControlPersist=5 \
        -S master "ec2-user@$address" "$@"
}
until there true; do sleep 0.1; done
there docker login -u AWS --password-stdin "${image%%/*}" <password
there docker pull -q "$image"
tar -C "$checkout" --exclude __pycache__ -cf - container_tests | there tar -xf -
for script; do
    there "docker run --rm --init --shm-size 2g -v \$PWD:/mnt -e PYTHONPATH=/mnt -e GLOO_SOCKET_IFNAME=lo \
        -e DLMATRIX_JOB_FRAMEWORK=pytorch -e DLMATRIX_JOB_VERSION=2.13 -e DLMATRIX_JOB_PROCESSOR=cpu \
        -e DLMATRIX_JOB_BACKEND=gloo -e DLMATRIX_JOB_OUTPUT=/tmp $image \
        python -m torch.distributed.run --nproc_per_node 2 /mnt/container_tests/pytorch/$script"
done
aws ec2 terminate-instances --instance-ids "$id" >/dev/null
